/** `npm run calibrate`: measures what the simulator charges for each kind of work, and writes it down. Needs root. */
import '../src/async/polyfill.ts';
import { writeFile } from 'node:fs/promises';
import { agentCosts } from './calibrate/agents.ts';
import { connectionCosts, decisionCosts } from './calibrate/parts.ts';
import { runProgram } from './rig/scope.ts';
import { COSTS_FILE, type Costs } from './sim/costs.ts';

await runProgram(async (scope) => {
  const costs: Costs = { ...(await connectionCosts()), ...(await decisionCosts()), ...(await agentCosts(scope)) };
  const json = JSON.stringify(
    costs,
    (_, value) => (typeof value === 'number' ? Number(value.toPrecision(3)) : value),
    2,
  );
  await writeFile(COSTS_FILE, `${json}\n`);
  console.log(json);
  return 0;
});
