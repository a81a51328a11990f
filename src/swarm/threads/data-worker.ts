/** The entry point of a data thread. */
import '../../async/polyfill.ts';
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { Channel } from '../../async/channel.ts';
import { DataMethods, type MainApi } from './data-methods.ts';

const main: Channel<MainApi> = new Channel(
  parentPort as MessagePort,
  new DataMethods(workerData, (...call) => main.call(...call)),
);
