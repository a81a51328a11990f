/**
 * Calls between two threads, in both directions. Arguments and results are cloned, with three exceptions. An ArrayBuffer
 * is moved. A function can be called back until the call that passed it has settled. An AbortSignal is mirrored, and its
 * call still settles only when the other thread has finished.
 */
import type { MessagePort, Worker } from 'node:worker_threads';
import { DcacheError, type ErrorCode } from '../api/errors.ts';

type AnyFunction = (...args: never[]) => unknown;
/** A thread runs the methods of such an object. */
export type Methods<Api> = Record<keyof Api, AnyFunction>;
export type Result<Method extends AnyFunction> = Awaited<ReturnType<Method>>;

type Argument = { value: unknown } | { callback: number } | { isAborted: boolean };
/** Cloning an Error would drop its `code` and its other fields. */
type Thrown = { value: unknown } | { fields: Record<string, unknown>; cause: Thrown | undefined };

type Message = { readonly id: number } & (
  | { readonly type: 'call'; readonly target: PropertyKey; readonly args: readonly Argument[] }
  | { readonly type: 'abort' }
  | { readonly type: 'return'; readonly value: unknown }
  | { readonly type: 'throw'; readonly thrown: Thrown }
);

export class Channel<Api extends Methods<Api>> {
  private readonly calls = new Map<number, { resolve(value: unknown): void; reject(error: unknown): void }>();
  private readonly callbacks = new Map<PropertyKey, AnyFunction>();
  private readonly mirrors = new Map<number, AbortController>();
  private lastId = 0;
  private failure: Error | undefined;

  /** The other thread may call the methods of `local`. */
  constructor(
    private readonly port: MessagePort | Worker,
    private readonly local: object = {},
  ) {
    port.on('message', (message: Message) => this.receive(message));
  }

  get isOpen(): boolean {
    return this.failure === undefined;
  }

  call<Name extends keyof Api>(method: Name, ...args: Parameters<Api[Name]>): Promise<Result<Api[Name]>> {
    return this.invoke(method, args) as Promise<Result<Api[Name]>>;
  }

  /** Fails every call, once the other thread has ended. */
  close(error: Error): void {
    this.failure ??= error;
    for (const call of this.calls.values()) call.reject(this.failure);
    for (const mirror of this.mirrors.values()) mirror.abort(this.failure);
  }

  private async invoke(target: PropertyKey, values: readonly unknown[]): Promise<unknown> {
    if (this.failure) throw this.failure;
    const id = ++this.lastId;
    const answered = new Promise((resolve, reject) => this.calls.set(id, { resolve, reject }));
    const signal = values.find((value) => value instanceof AbortSignal);
    const abort = () => this.post({ type: 'abort', id });
    const args = values.map((value) => this.encode(value));
    signal?.addEventListener('abort', abort);
    try {
      this.post({ type: 'call', id, target, args }, values);
      return await answered;
    } catch (error) {
      throw signal?.aborted ? signal.reason : error;
    } finally {
      this.calls.delete(id);
      signal?.removeEventListener('abort', abort);
      for (const arg of args) if ('callback' in arg) this.callbacks.delete(arg.callback);
    }
  }

  private receive(message: Message): void {
    const { id } = message;
    if (message.type === 'call') void this.answer(id, message.target, message.args);
    else if (message.type === 'abort') this.mirrors.get(id)?.abort();
    else if (message.type === 'return') this.calls.get(id)?.resolve(message.value);
    else this.calls.get(id)?.reject(decodeThrown(message.thrown));
  }

  private async answer(id: number, target: PropertyKey, args: readonly Argument[]): Promise<void> {
    try {
      const method = typeof target === 'number' ? this.callbacks.get(target) : Reflect.get(this.local, target);
      const values = args.map((arg) => this.decode(id, arg));
      const value = method && (await Reflect.apply(method, this.local, values));
      this.post({ type: 'return', id, value }, [value]);
    } catch (error) {
      this.post({ type: 'throw', id, thrown: encodeThrown(error) });
    } finally {
      this.mirrors.delete(id);
    }
  }

  private encode(value: unknown): Argument {
    if (value instanceof AbortSignal) return { isAborted: value.aborted };
    if (typeof value !== 'function') return { value };
    this.callbacks.set(++this.lastId, value as AnyFunction);
    return { callback: this.lastId };
  }

  private decode(id: number, arg: Argument): unknown {
    if ('value' in arg) return arg.value;
    if ('callback' in arg)
      return (...values: unknown[]) => {
        const result = this.invoke(arg.callback, values);
        result.catch(() => {}); // A callback that only reports is not awaited.
        return result;
      };
    const mirror = new AbortController();
    if (arg.isAborted) mirror.abort();
    this.mirrors.set(id, mirror);
    return mirror.signal;
  }

  private post(message: Message, values: readonly unknown[] = []): void {
    const moved = values.filter((value) => value instanceof ArrayBuffer);
    this.port.postMessage(message, moved);
  }
}

function encodeThrown(error: unknown): Thrown {
  if (!(error instanceof Error)) return { value: error };
  const { name, message, stack, cause } = error;
  const plain = Object.entries(error).filter(([, value]) => Object(value) !== value);
  const fields = { ...Object.fromEntries(plain), name, message, stack };
  return { fields, cause: cause === undefined ? undefined : encodeThrown(cause) };
}

function decodeThrown(thrown: Thrown): unknown {
  if ('value' in thrown) return thrown.value;
  const { fields, cause } = thrown;
  const options = cause && { cause: decodeThrown(cause) };
  const isOurs = fields.name === 'DcacheError';
  return Object.assign(
    isOurs ? new DcacheError(fields.code as ErrorCode, '', options) : new Error('', options),
    fields,
  );
}
