/** The parts of an agent that requests are served from. */
import type { FetchServices } from '../fetch/obtain.ts';
import type { AgentConfig } from './agent-config.ts';

export interface Services extends FetchServices {
  readonly config: AgentConfig;
  readonly env: NodeJS.ProcessEnv;
}
