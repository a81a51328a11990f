/**
 * Finds out whether another agent already coordinates a key. While a cluster boots or grows, member lists differ, and
 * each agent that tops its own list would name a reader. So a coordinator first asks its predecessor, which asks its
 * own. That chain holds every agent that ever topped its list for the key, and being asked tells each that it no
 * longer does.
 */
import type { Environment, View } from '../cluster/view.ts';
import { Alarm } from '../model/clock.ts';
import type { Peer } from '../net/address.ts';

/** An agent does not answer until it has joined, which may take it several seconds. */
const ANSWER_TIMEOUT_MS = 10_000;

type Purpose = 'forItself' | 'forAnother';
type Answer = (coordinator: Peer | undefined) => void;

interface Question {
  asked: Peer | undefined;
  readonly purpose: Purpose;
  readonly answers: Answer[];
  readonly deadline: Alarm;
}

export class Succession {
  private readonly questions = new Map<string, Question>();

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

  answered(from: Peer, key: string, coordinator: Peer | undefined): void {
    if (this.questions.get(key)?.asked?.id === from.id) this.conclude(key, coordinator);
  }

  /** The peer has died, or its link broke: asks again, of whoever is the predecessor now. */
  lostTouch(peer: Peer): void {
    for (const [key, question] of this.questions) if (question.asked?.id === peer.id) this.put(key, question);
  }

  stop(): void {
    for (const { deadline } of this.questions.values()) deadline.clear();
  }

  private put(key: string, question: Question): void {
    const predecessor =
      (question.purpose === 'forItself' && this.view.standInFor(key)) || this.view.predecessorFor(key);
    question.asked = predecessor;
    if (!predecessor) {
      this.conclude(key, undefined);
      return;
    }
    this.env.send(predecessor, { type: 'whoCoordinates', key });
    question.deadline.set(ANSWER_TIMEOUT_MS, () => this.view.accuse(predecessor));
  }

  private conclude(key: string, coordinator: Peer | undefined): void {
    const question = this.questions.get(key);
    this.questions.delete(key);
    question?.deadline.clear();
    for (const answer of question?.answers ?? []) answer(coordinator);
  }
}
