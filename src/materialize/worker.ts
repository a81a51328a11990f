/** The entry point of a thread that makes, checks and removes trees. */

import { announce, serve } from '../async/thread-worker.ts';
import { Tasks } from './tasks.ts';

serve(new Tasks(announce));
