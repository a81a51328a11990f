/** The parts of an agent that requests are served from. */

import type { Pipeline } from '../fetch/pipeline.ts';
import type { Totals } from '../fetch/totals.ts';
import type { Versions } from '../fetch/versions.ts';
import type { Trees } from '../materialize/trees.ts';
import type { Store } from '../store/store.ts';
import type { Swarm } from '../transfer/swarm.ts';
import type { AgentConfig } from './agent-config.ts';

export interface Services {
  readonly config: AgentConfig;
  readonly env: NodeJS.ProcessEnv;
  readonly totals: Totals;
  readonly store: Store;
  readonly swarm: Swarm;
  readonly trees: Trees;
  readonly versions: Versions;
  readonly pipeline: Pipeline;
}
