/** The entry point of a thread that makes, checks and removes trees. */

import { serve } from '../async/thread-worker.ts';
import { WorkerMethods } from './worker-methods.ts';

serve(new WorkerMethods());
