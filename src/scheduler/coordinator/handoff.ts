/**
 * Finds out whether another agent already coordinates a key. While a cluster boots or grows, member lists differ, and
 * each agent that tops its own list would name a reader. So a coordinator first asks its predecessor, which asks its
 * own. That chain holds every agent that ever topped its list for the key, and being asked tells each that it no
 * longer does. An agent that has long been a member need not ask: whoever has one of its keys in hand has claimed it.
 */

import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { Environment, View } from '../../cluster/view.ts';

/** An agent does not answer until it has joined, which may take it several seconds. */
const ANSWER_TIMEOUT_MS = 10_000;

/** Far more transfers than can be running for one agent's keys when it joins. The oldest claim gives way. */
const MAX_CLAIMS = 10_000;

type Purpose = 'forItself' | 'forAnother';
type Answer = (coordinator: Peer | undefined) => void;

interface Question {
  asked: Peer | undefined;
  readonly purpose: Purpose;
  readonly answers: Answer[];
  readonly deadline: Alarm;
}

export class Succession {
  /** Its nodes are about to report to this agent. */
  claimantDiedAtMs = -Infinity;
  private readonly questions = new Map<string, Question>();
  /** Who has said that it is running a transfer of each key. */
  private readonly claims = new Map<string, Peer>();

  constructor(
    private readonly env: Environment,
    private readonly view: View,
  ) {}

  ask(key: string, purpose: Purpose, answer: Answer): void {
    const pending = this.questions.get(key);
    if (pending) {
      pending.answers.push(answer);
      return;
    }
    const question = { asked: undefined, purpose, answers: [answer], deadline: new Alarm(this.env.clock) };
    this.questions.set(key, question);
    this.put(key, question);
  }

  claimed(by: Peer, key: string): void {
    this.claims.set(key, by);
    if (this.claims.size > MAX_CLAIMS) this.claims.delete(this.claims.keys().next().value as string);
  }

  answered(from: Peer, key: string, coordinator: Peer | undefined): void {
    const question = this.questions.get(key);
    if (question?.asked?.id !== from.id) return;
    if (!coordinator && this.claims.delete(key)) this.put(key, question);
    else this.conclude(key, coordinator);
  }

  /** Puts what a dead member was asked, or all questions, to whoever is the predecessor now. */
  askAgain(dead?: Peer): void {
    for (const [key, { id }] of this.claims) {
      if (id !== dead?.id) continue;
      this.claims.delete(key);
      this.claimantDiedAtMs = this.env.clock.nowMs();
    }
    for (const [key, question] of this.questions) if (!dead || question.asked?.id === dead.id) this.put(key, question);
  }

  stop(): void {
    for (const { deadline } of this.questions.values()) deadline.clear();
  }

  private put(key: string, question: Question): void {
    const standIn = question.purpose === 'forItself' ? this.view.standInFor(key) : undefined;
    const predecessor = this.claims.get(key) ?? standIn ?? this.view.predecessorFor(key);
    question.asked = predecessor;
    if (!predecessor) {
      this.conclude(key, undefined);
      return;
    }
    this.env.send(predecessor, { type: 'whoCoordinates', key });
    question.deadline.set(ANSWER_TIMEOUT_MS, () => this.view.suspect(predecessor));
  }

  private conclude(key: string, coordinator: Peer | undefined): void {
    const question = this.questions.get(key);
    this.questions.delete(key);
    question?.deadline.clear();
    for (const answer of question?.answers ?? []) answer(coordinator);
  }
}
