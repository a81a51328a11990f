/** The requests that take one question and one answer. */
import type { Listing, Status } from '../model/api.ts';
import { type ClientOptions, withAgent } from './session.ts';

export function status(options: ClientOptions = {}): Promise<Status> {
  return withAgent(options, (call) => call('/v1/status'));
}

export function list(options: ClientOptions = {}): Promise<Listing> {
  return withAgent(options, (call) => call('/v1/entries'));
}
