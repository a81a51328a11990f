/** Wires all of one agent's decisions together, and hands each message to the part that it is for. */
import type { ErrorCode } from '../api/errors.ts';
import type { Address, Peer } from '../cluster/address.ts';
import { MemberList } from '../cluster/membership/member-list.ts';
import { Mesh } from '../cluster/mesh.ts';
import type { Platform } from '../cluster/platform.ts';
import type { Content } from '../content/manifest.ts';
import { Coordinator } from './coordinator/coordinator.ts';
import { TemporaryVersions } from './coordinator/temporary-versions.ts';
import { cidOfPromiseKey, isCidKey, isReplicated } from './keys.ts';
import { Announcer } from './node/announcer.ts';
import { Departures } from './node/departures.ts';
import { Jobs } from './node/job-reads.ts';
import { type OrderHandler, Participant } from './node/participant.ts';
import { PromisedCopies, type PromisingNode } from './replication/promised-copies.ts';
import { type ReplicatingNode, Replicator } from './replication/replicator.ts';
import { Rpc } from './rpc.ts';
import {
  type Environment,
  type Message,
  type MessageOf,
  type ResultOf,
  schedulerMessages,
  type TakeDone,
} from './scheduler-messages.ts';

/** All the members together send one node far fewer `take` requests at a time. Past this, it declines. */
const MAX_RUNNING_TAKES = 4096;

/** What the decisions need of the node that they run on. */
export interface LocalNode extends PromisingNode, ReplicatingNode {
  /** A peer was sent a damaged block of this node's copy. */
  verify(key: string): void;
  /** The key no longer stands for the content that this node has under it. */
  forgetKey(key: string): void;
  /** Reports this node's figures, and whether it can reach the ports of `toReach`. */
  status(toReach: Peer | undefined, done: (status: ResultOf<'status'>) => void): void;
}

export class ControlPlane {
  readonly env: Environment;
  readonly mesh: Mesh;
  readonly rpc: Rpc;
  readonly announcer: Announcer;
  readonly temporaryVersions: TemporaryVersions;
  readonly replicator: Replicator;
  readonly promisedCopies: PromisedCopies;
  readonly departures: Departures;
  private readonly jobs: Jobs;
  private readonly coordinator: Coordinator;
  private readonly participants = new Map<string, Participant>();
  /** What must wait until this agent knows the cluster. It is undefined once the agent does. */
  private untilJoined: (() => void)[] | undefined = [];
  private runningTakes = 0;

  constructor(
    platform: Platform,
    private readonly node: LocalNode,
    private readonly memberList = new MemberList(),
  ) {
    const mesh = new Mesh(platform, memberList, {
      received: (from, input) => {
        const message = schedulerMessages.parse(input, (skip) => platform.skipped(from, skip));
        if (message) this.receive(from, message);
        else this.rpc.decline(from, input);
      },
      arrived: (member) => this.memberArrived(member),
      suspected: (member) => this.memberFailed(member, false),
      died: (member) => this.memberFailed(member, true),
      refuted: () => this.reportAgain(),
    });
    const rpc = new Rpc({ ...platform, send: mesh.send });
    const env = { ...platform, send: mesh.send, mesh, rpc };
    this.env = env;
    this.mesh = mesh;
    this.rpc = rpc;
    this.announcer = new Announcer(env);
    this.temporaryVersions = new TemporaryVersions(env);
    this.replicator = new Replicator(env, this.announcer, node);
    this.promisedCopies = new PromisedCopies(env, this.announcer, this.replicator, node);
    this.departures = new Departures(env.clock);
    this.jobs = new Jobs(env);
    this.coordinator = new Coordinator({ env, replicator: this.replicator, replicas: node.replicas });
  }

  get hasJoined(): boolean {
    return this.untilJoined === undefined;
  }

  /** `knownPeers` are greeted if the seeds lead to no working cluster. */
  join(seeds: readonly Address[], knownPeers: readonly Address[] = []): void {
    for (const address of knownPeers) this.departures.left(address);
    for (const cid of this.node.locks.cids()) this.promisedCopies.announce(cid);
    this.mesh.join(seeds, knownPeers, () => {
      if (seeds.length > 0) this.departures.joined(this.env.self);
      const actions = this.untilJoined ?? [];
      this.untilJoined = undefined;
      this.announcer.announce();
      for (const action of actions) action();
    });
  }

  whenJoined(action: () => void): void {
    if (this.untilJoined) this.untilJoined.push(action);
    else action();
  }

  joined(): Promise<void> {
    return new Promise((resolve) => this.whenJoined(resolve));
  }

  keyAdded(key: string, content: Content): void {
    // An entry keeps its former CID as a key, and no peer could check the bytes against that.
    if (isCidKey(key) && key !== content.cid) return;
    this.announcer.add(key, content);
    if (this.hasJoined && isCidKey(key)) this.promisedCopies.announce(key);
  }

  keyRemoved(key: string, isLoss?: boolean): void {
    this.announcer.remove(key, isLoss);
    if (isCidKey(key)) this.promisedCopies.announce(key);
  }

  /** Has the key's coordinator give orders to the handler, until `finish` or `giveUp`. */
  participate(key: string, handler: OrderHandler): Participant {
    const participant = new Participant(key, handler, this.env, this.departures, this.participants, this.jobs);
    this.participants.set(key, participant);
    this.whenJoined(() => {
      if (this.participants.get(key) === participant) participant.join();
    });
    return participant;
  }

  /** A replica never asks for more replicas, or full caches would pass files round for ever. */
  finish(participant: Participant, content: Content, isReplica: boolean): void {
    const { key, coordinator } = participant;
    this.participants.delete(key);
    participant.end();
    const checkReplicas = isReplica || !isReplicated(key) ? undefined : 'fetch';
    this.announcer.addNow({ key, content, checkReplicas }, coordinator);
  }

  /** `readFailure` is set if this node was the reader. */
  giveUp(participant: Participant, readFailure?: ErrorCode): void {
    const { key } = participant;
    this.participants.delete(key);
    participant.end(readFailure ? { type: 'readFailed', key, code: readFailure } : { type: 'leave', keys: [key] });
  }

  /** Has other nodes replace this one's promised copies. Calls back with how many files are then on no other node. */
  drain(done: (soleCopyCount: number) => void): void {
    // Members that go from now on are stopping with this one, and would be waited for in vain.
    const begin = () => this.promisedCopies.drain(this.departures.returnedByMs, done);
    if (this.node.locks.cids().length === 0) done(0);
    else this.whenJoined(() => this.env.clock.after(0, begin));
  }

  /** Calls back once every file of this node's is on another node too, or cannot be. */
  replicateSoleCopies(done: () => void): void {
    const isWanted = this.hasJoined && this.mesh.memberCount > 1 && this.node.replicas > 1;
    this.replicator.replicateSoleCopies(isWanted ? this.announcer.cids() : [], done);
  }

  leave(): void {
    for (const part of [this.mesh, this.announcer, this.promisedCopies, this.coordinator]) part.stop();
  }

  private receive(from: Peer, message: Message): void {
    switch (message.type) {
      case 'wait':
      case 'redirect':
      case 'read':
      case 'follow':
      case 'demoted':
      case 'notInPlan':
      case 'abort':
        if (message.type === 'notInPlan') this.announcer.offerAgainLater(message.key);
        this.participants.get(message.key)?.receive(from, message);
        break;
      case 'check':
        this.answerCheck(from, message.key);
        break;
      case 'verify':
        this.node.verify(message.key);
        break;
      case 'stale':
        if (this.announcer.contentOf(message.key)?.cid === message.cid) this.node.forgetKey(message.key);
        break;
      case 'replicate':
        this.replicate(message.key);
        break;
      case 'temporaryVersion':
        this.temporaryVersions.receive(from, message);
        break;
      case 'take':
        this.answerTake(from, message);
        break;
      case 'status':
        this.node.status(message.dialBack ? from : undefined, this.rpc.replier(from, message));
        break;
      case 'releaseLock':
        this.rpc.replier(from, message)({ fileCount: this.node.locks.release(message) });
        break;
      case 'reply':
        this.rpc.receive(from, message);
        break;
      default:
        this.whenJoined(() => this.coordinator.receive(from, message));
    }
  }

  private replicate(key: string): void {
    const promisedCid = cidOfPromiseKey(key);
    if (promisedCid) this.promisedCopies.repair(promisedCid);
    else this.replicator.replicateInBackground(key);
  }

  private answerTake(from: Peer, request: MessageOf<'take'>): void {
    const { file } = request;
    const done: TakeDone = (failure, reason) => {
      this.runningTakes--;
      this.rpc.replier(from, request)({ failure, reason });
    };
    if (file.isLeaving) this.departures.left(from);
    if (++this.runningTakes > MAX_RUNNING_TAKES) done('PEER_FAILED', 'it has too many files to take already');
    else if (file.locks) this.promisedCopies.take(from, file, file.locks, done);
    else this.node.take(file, done);
  }

  private answerCheck(coordinator: Peer, key: string): void {
    const content = this.announcer.contentOf(key);
    const isPresent = content !== undefined || this.participants.get(key)?.coordinator.id === coordinator.id;
    if (content) this.env.send(coordinator, { type: 'have', copies: [{ key, content }] });
    this.env.send(coordinator, isPresent ? { type: 'present', key } : { type: 'leave', keys: [key] });
  }

  private memberArrived(member: Peer): void {
    this.announcer.memberArrived(member);
    this.coordinator.memberArrived();
    this.promisedCopies.memberArrived();
    this.departures.arrived(member);
  }

  /** No transfer and no key waits for a member that is suspect, so nearly all of this happens before it is dead. */
  private memberFailed(member: Peer, isDead: boolean): void {
    // The gossip of an agent's restart may overtake that of the death before it.
    if (isDead && !this.memberList.hasMemberAt(member)) this.departures.left(member);
    this.coordinator.memberFailed(member);
    this.announcer.memberFailed(member);
    this.rpc.memberFailed(member, isDead);
    if (this.hasJoined) for (const participant of this.participants.values()) participant.memberFailed(member);
  }

  /** Members forget an agent that is suspect or dead, so one that has refuted that tells them everything again. */
  private reportAgain(): void {
    this.rpc.resendAll();
    this.coordinator.refuted();
    this.announcer.resend();
    if (this.hasJoined) for (const participant of this.participants.values()) participant.join(participant.coordinator);
  }
}
