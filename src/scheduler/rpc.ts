/** Requests to other members, and the replies that they wait for. Every request is harmless to make twice. */
import * as v from 'valibot';
import { Alarm } from '../async/clock.ts';
import type { Peer } from '../cluster/address.ts';
import {
  type Environment,
  type Message,
  type MessageOf,
  RESULTS,
  type RequestType,
  type ResultOf,
  requestId,
} from './scheduler-messages.ts';

/** If the target is a function, it chooses again whenever its member fails, and the request is sent anew. */
type Target = Peer | (() => Peer | undefined);

interface Pending {
  readonly target: Target;
  readonly request: Message;
  readonly deadline: Alarm;
  readonly done: (result: unknown) => void;
  sentTo?: Peer;
}

const anyRequest = v.object({ requestId });

export class Rpc {
  private readonly pending = new Map<number, Pending>();
  private lastId = 0;

  constructor(private readonly env: Omit<Environment, 'mesh' | 'rpc'>) {}

  /** Calls back with nothing if the time is up, or if the member dies or does not understand the request. */
  call<Type extends RequestType>(
    target: Target,
    fields: { type: Type } & Omit<MessageOf<Type>, 'type' | 'requestId'>,
    done: (result?: ResultOf<Type>) => void,
    timeoutMs?: number,
  ): void {
    const id = ++this.lastId;
    const parse = (input: unknown) => {
      const { success, output, issues } = v.safeParse(v.optional(RESULTS[fields.type]), input);
      if (!success) this.env.skipped(pending.sentTo as Peer, { malformed: `a reply: ${issues[0].message}` });
      done(success ? output : undefined);
    };
    const request = { ...fields, requestId: id } as object as Message;
    const pending: Pending = { target, request, deadline: new Alarm(this.env.clock), done: parse };
    this.pending.set(id, pending);
    if (timeoutMs !== undefined) pending.deadline.set(timeoutMs, () => this.finish(id));
    this.send(id, pending);
  }

  replier<Type extends RequestType>(to: Peer, request: { type: Type; requestId: number }) {
    return (result: ResultOf<Type>) => this.env.send(to, { type: 'reply', requestId: request.requestId, result });
  }

  /** If a message that was skipped is a request, its sender is told, so that it does not wait. */
  decline(from: Peer, skipped: unknown): void {
    if (v.is(anyRequest, skipped)) this.env.send(from, { type: 'reply', requestId: skipped.requestId });
  }

  receive(from: Peer, { requestId, result }: MessageOf<'reply'>): void {
    if (this.pending.get(requestId)?.sentTo?.id === from.id) this.finish(requestId, result);
  }

  /** A request with a fixed target waits until that member is dead. Any other moves as soon as it is suspect. */
  memberFailed(member: Peer, isDead: boolean): void {
    for (const [id, pending] of [...this.pending]) {
      if (pending.sentTo?.id !== member.id) continue;
      if (typeof pending.target === 'function') this.send(id, pending);
      else if (isDead) this.finish(id);
    }
  }

  /** Requests or their replies may have been lost while this agent was suspect or marked dead. */
  resendAll(): void {
    for (const [id, pending] of [...this.pending]) this.send(id, pending);
  }

  private send(id: number, pending: Pending): void {
    pending.sentTo = typeof pending.target === 'function' ? pending.target() : pending.target;
    if (pending.sentTo) this.env.send(pending.sentTo, pending.request);
    else this.finish(id);
  }

  private finish(id: number, result?: unknown): void {
    const pending = this.pending.get(id);
    this.pending.delete(id);
    pending?.deadline.clear();
    pending?.done(result);
  }
}
