/** Lets callers share a question, but never an answer to one that was put before they came. */

export class SharedCalls<T> {
  private readonly calls = new Map<string, { running: Promise<T>; next?: Promise<T> }>();

  /** Calls now if no call for the key is running. Otherwise shares the one call that follows it. */
  join(key: string, call: () => Promise<T>): Promise<T> {
    const current = this.calls.get(key);
    if (!current) return this.start(key, call);
    const startNext = () => this.start(key, call);
    current.next ??= current.running.then(startNext, startNext);
    return current.next;
  }

  private start(key: string, call: () => Promise<T>): Promise<T> {
    const state: { running: Promise<T>; next?: Promise<T> } = { running: call() };
    this.calls.set(key, state);
    const forget = () => {
      if (!state.next) this.calls.delete(key);
    };
    state.running.then(forget, forget);
    return state.running;
  }
}
