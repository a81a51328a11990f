/** The entry point of a thread that lists and reads local directories. */

import { workerData } from 'node:worker_threads';
import { serve } from '../../async/thread-worker.ts';
import { AllowList } from '../allow-list.ts';
import { Disk } from './disk-reader.ts';
import { BLOCKING_CALLS } from './system-calls.ts';

serve(new Disk(BLOCKING_CALLS, workerData && AllowList.revive(workerData)));
