/** The entry point of a thread that makes, checks and removes trees. */

import { reportProgress, serve } from '../async/thread-worker.ts';
import { WorkerMethods } from './worker-methods.ts';

serve(new WorkerMethods(reportProgress));
