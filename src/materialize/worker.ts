/** The entry point of a thread that makes, checks and removes trees. */

import { announce, serve } from '../threads/serve.ts';
import { Tasks } from './tasks.ts';

serve(new Tasks(announce));
