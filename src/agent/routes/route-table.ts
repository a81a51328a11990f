/** Which part of the agent answers each request on the socket. */
import { retrying } from '../../api/retry.ts';
import { doctor } from '../observe/node-checks.ts';
import { extendLease, fetchAll } from './fetch-route.ts';
import { forgetLinks, hiddenLinksOf } from './hidden-links-route.ts';
import { lockAll, releaseLock } from './lock-route.ts';
import { purge } from './purge-route.ts';
import * as requests from './request-schemas.ts';
import type { Routes, Services } from './socket-server.ts';
import { clusterStatusOf, statusOf } from './status-route.ts';
import { verify } from './verify-route.ts';
import { warmAll } from './warm-route.ts';

export function routesOf(services: Services): Routes {
  const { store } = services;
  return {
    'POST /v1/fetch': (call) => {
      const request = call.body(requests.fetchRequest);
      return retrying({ retryMs: request.retryMs, signal: call.signal }, () => fetchAll(request, call));
    },
    'POST /v1/lock': (call) => lockAll(call.body(requests.lockRequest), call),
    'POST /v1/warm': (call) => warmAll(call.body(requests.warmRequest), call),
    'POST /v1/lease': (call) => extendLease(call.body(requests.leaseRequest), call.pins, store),
    'POST /v1/release': (call) => {
      const { lease = '', lock } = call.body(requests.releaseRequest);
      return lock ? releaseLock(lock, services) : { released: store.leases.release(lease) };
    },
    'POST /v1/purge': (call) => purge(call.body(requests.purgeRequest).uris, store),
    'POST /v1/verify': (call) => verify(call.body(requests.verifyRequest).repair, call),
    'POST /v1/doctor': (call) => doctor(call.body(requests.doctorRequest).settings ?? {}, services),
    'POST /v1/hidden-links': (call) => hiddenLinksOf(call.body(requests.hiddenLinksRequest).uid, store),
    'POST /v1/gone-links': (call) => forgetLinks(call.body(requests.goneLinksRequest).links, store),
    'GET /v1/status': () => statusOf(services),
    'GET /v1/status?cluster': async () => ({ ...statusOf(services), cluster: await clusterStatusOf(services) }),
    'GET /v1/entries': () => store.list(),
  };
}
