/** `npm run plot`: draws the points of docs/plots/scale.json. */
import { writeFile } from 'node:fs/promises';
import { drawChart, type Quantity } from './plots/chart.ts';
import { METHODS, PLOTS_DIRECTORY, readPoints } from './plots/points.ts';
import { runProgram } from './rig/scope.ts';

const CHARTS: Record<string, Quantity> = {
  'time.svg': {
    title: 'Time until every node has a cold file',
    axis: 'time, in downloads',
    of: (point) => point.downloads,
    // An axis that reached the slowest method would press all the others into one line.
    ticks: [1, 1.5, 2, 3, 4, 6, 8],
  },
  'origin.svg': {
    title: 'Load on the origin',
    axis: 'copies that the origin sends',
    // A swarm without its pull has no origin.
    of: (point) => (point.method === METHODS.swarm ? null : point.originCopies),
  },
};

await runProgram(async () => {
  const points = await readPoints();
  for (const [name, quantity] of Object.entries(CHARTS)) {
    await writeFile(new URL(name, PLOTS_DIRECTORY), drawChart(quantity, points));
    console.log(`docs/plots/${name}`);
  }
  return 0;
});
