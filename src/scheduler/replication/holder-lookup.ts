/** Asking a key's coordinator which other nodes have it. */

import type { Cancel } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { MessageOf } from '../../cluster/messages.ts';
import type { Environment, View } from '../../cluster/view.ts';

/** Longer than a new coordinator collects reports. No answer counts as no holders, which at worst makes a spare copy. */
const ANSWER_TIMEOUT_MS = 2000;

interface Question {
  readonly key: string;
  readonly limit: number;
  readonly answer: (holders: Peer[]) => void;
  readonly cancel: Cancel;
  asked?: Peer;
}

export class Census {
  private readonly questions = new Map<string, Question>();
  private tickets = 0;

  constructor(
    private readonly env: Environment,
    private readonly view: View,
  ) {}

  ask(key: string, limit: number, answer: Question['answer']): void {
    const ticket = `${++this.tickets}`;
    const cancel = this.env.clock.after(ANSWER_TIMEOUT_MS, () => this.conclude(ticket, []));
    const question = { key, limit, answer, cancel };
    this.questions.set(ticket, question);
    this.put(ticket, question);
  }

  receive({ ticket, holders }: MessageOf<'heldBy'>): void {
    this.conclude(ticket, holders);
  }

  /** Puts what a dead member was asked, or all questions, to whoever coordinates the key now. */
  askAgain(dead?: Peer): void {
    for (const [ticket, question] of this.questions)
      if (!dead || question.asked?.id === dead.id) this.put(ticket, question);
  }

  private put(ticket: string, question: Question): void {
    const { key, limit } = question;
    question.asked = this.view.coordinatorOf(key);
    this.env.send(question.asked, { type: 'whoHolds', ticket, key, limit });
  }

  private conclude(ticket: string, holders: Peer[]): void {
    const question = this.questions.get(ticket);
    this.questions.delete(ticket);
    question?.cancel();
    question?.answer(holders);
  }
}
