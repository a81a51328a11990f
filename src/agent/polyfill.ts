/** Supplies the one built-in that libp2p and the agent use and Node 20 lacks. */

Promise.withResolvers ??= <T>() => {
  let settlers!: Omit<PromiseWithResolvers<T>, 'promise'>;
  const promise = new Promise<T>((resolve, reject) => {
    settlers = { resolve, reject };
  });
  return { promise, ...settlers };
};
