/** Ends a subscription. It fits VS Code's `context.subscriptions`. */
export interface Disposable {
  dispose(): void;
}

export class Emitter<T> {
  // Wrapped, so that one function can be subscribed twice.
  readonly #subscriptions = new Set<{ listener: (value: T) => void }>();

  get isHeard(): boolean {
    return this.#subscriptions.size > 0;
  }

  on(listener: (value: T) => void): Disposable {
    const subscription = { listener };
    this.#subscriptions.add(subscription);
    return { dispose: () => void this.#subscriptions.delete(subscription) };
  }

  emit(value: T): void {
    for (const { listener } of [...this.#subscriptions]) {
      try {
        listener(value);
      } catch (error) {
        // Thrown from here, it would lose the messages that came in the same read.
        queueMicrotask(() => {
          throw error;
        });
      }
    }
  }
}

/** Settles as `promise` does, or rejects with the signal's reason if that comes first. */
export function abortable<T>(promise: Promise<T>, signal?: AbortSignal): Promise<T> {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
