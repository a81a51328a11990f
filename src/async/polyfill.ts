/** Supplies the one built-in that libp2p and the agent use and Node 20 lacks. */

Promise.withResolvers ??= <T>() => {
  let resolvers!: Omit<PromiseWithResolvers<T>, 'promise'>;
  const promise = new Promise<T>((resolve, reject) => {
    resolvers = { resolve, reject };
  });
  return { promise, ...resolvers };
};
