/** `npm run calibrate`: measures what the simulator charges for each kind of work, and writes it down. Needs root. */
import '../src/async/polyfill.ts';
import { writeFile } from 'node:fs/promises';
import { agentCosts } from './calibrate/agents.ts';
import { connectionCosts, decisionCosts } from './calibrate/parts.ts';
import { formatTable } from './report.ts';
import { runProgram } from './rig/scope.ts';
import { COSTS_FILE, type Costs } from './sim/costs.ts';

await runProgram(async (scope) => {
  const costs: Costs = { ...(await connectionCosts()), ...(await decisionCosts()), ...(await agentCosts(scope)) };
  const rounded = Object.entries(costs).map(([name, ms]) => [name, Number(ms.toPrecision(3))] as const);
  await writeFile(COSTS_FILE, `${JSON.stringify(Object.fromEntries(rounded), null, 2)}\n`);
  console.log(formatTable(rounded.map(([name, ms]) => [name, `${ms}`])));
  return 0;
});
