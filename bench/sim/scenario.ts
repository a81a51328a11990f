/** One simulated run: a cluster, its jobs and its faults, and what came of them. */
import { pick, shuffled } from '../rig/chance.ts';
import type { Fetch, SimAgent } from './agent.ts';
import { SimCluster, type SimOptions } from './cluster.ts';
import type { SimFile } from './world.ts';

const SLOW_FACTOR = 10;
/** A run that takes this many downloads, and a minute, has hung. */
const HANG_DOWNLOADS = 4 * SLOW_FACTOR;

export const DEATHS = {
  killed: (agent: SimAgent) => agent.crash(),
  frozen: (agent: SimAgent) => agent.freeze(),
  unplugged: (agent: SimAgent) => agent.unplug(),
};

export interface Scenario extends Partial<SimOptions> {
  seed: number;
  nodes: number;
  sizeBytes: number;
  /** The agents start with their fetches, and must first find each other. */
  boot?: boolean;
  /** The starts are spread over this many downloads' time. */
  spread?: number;
  /** Each has `sizeBytes` of its own, in this many files. */
  jobs?: number;
  shards?: number;
  /** The share of the nodes that each job runs on. */
  part?: number;
  /** The shares of the nodes that die within one download's time, and that have a tenth of the rate. */
  dying?: number;
  slow?: number;
  /** A new node takes the place of each that dies, and fetches too. */
  replace?: boolean;
  /** One more fault, when the origin has sent that share of its file. */
  fault?: { at: number; inflict(cluster: SimCluster, file: SimFile): SimAgent };
}

export interface Times {
  p50Seconds: number;
  p99Seconds: number;
  maxSeconds: number;
  originBytes: number;
}

/** Times are those of the healthy nodes, each from its own start. */
export interface Result extends Times {
  /** One download; or as many as the busiest node needs, or the time that the origin needs under its link and its cap. */
  floorSeconds: number;
  fetches: number;
  died: number;
  slowed: number;
  /** The most of each that any node had. */
  busiest: { connections: number; cpuSeconds: number; uploadBytes: number; controlItems: number };
  /** Into the zone that took most, from the origin or other zones. */
  zoneBytes: number;
  /** Every node reads the origin. */
  baseline: Times;
}

export function simulate(scenario: Scenario): Result {
  const { sizeBytes, boot, spread = 0, jobs = 1, shards = 1, part = 1, dying = 0, slow = 0 } = scenario;
  const cluster = new SimCluster({ seeds: boot ? 'one' : 'all', ...scenario });
  const { world } = cluster;
  const { clock, random } = world;
  const agents = boot ? cluster.hosts.map((host) => cluster.boot(host)) : cluster.establish();
  const before = new Map(agents.map((agent) => [agent, agent.load]));
  const filesOfJobs = Array.from({ length: jobs }, (_, job) => shardsOf(job, sizeBytes, shards));
  const { bytesPerSecond, clientBytesPerSecond = Infinity } = cluster.options;
  const downloadMs = (1000 * sizeBytes) / bytesPerSecond;

  const tasks: Task[] = [];
  const victims = new Set<SimAgent>();
  const unfinished = new Set<Task>();
  const launch = (task: Task) => {
    tasks.push(task);
    unfinished.add(task);
    clock.after(task.delayMs, () => {
      task.fetch = task.agent.fetchJob(task.files, () => unfinished.delete(task));
    });
  };
  const writeOff = (agent: SimAgent) => {
    victims.add(agent);
    for (const task of unfinished) if (task.agent === agent) unfinished.delete(task);
  };
  // Jobs take the nodes in turn, so they share none unless they need more than there are.
  const order = shuffled(agents, random);
  const countOf = (share: number) => (share > 0 ? Math.max(1, Math.round(share * agents.length)) : 0);
  const perJob = countOf(part);
  for (let slot = 0; slot < jobs * perJob; slot++) {
    const [agent, files] = [order[slot % order.length] as SimAgent, filesOfJobs[Math.floor(slot / perJob)] ?? []];
    launch({ agent, files, delayMs: spread * downloadMs * random() });
  }

  const unlucky = shuffled(agents, random);
  const [slowCount, dyingCount] = [countOf(slow), countOf(dying)];
  if (slowCount + dyingCount >= agents.length) throw new Error('the dying and the slow leave no healthy node to time');
  const slowed = new Set(unlucky.splice(0, slowCount));
  for (const agent of slowed) agent.slowDown(SLOW_FACTOR);
  for (const agent of unlucky.splice(0, dyingCount)) {
    clock.after(downloadMs * random(), () => {
      pick(Object.values(DEATHS), random)?.(agent);
      writeOff(agent);
      if (!scenario.replace) return;
      const newcomer = cluster.boot(`spare${victims.size}`);
      for (const { files } of tasks.filter((task) => task.agent === agent))
        launch({ agent: newcomer, files, delayMs: 0 });
    });
  }
  if (scenario.fault) {
    const { at, inflict } = scenario.fault;
    cluster.runUntil('the fault', () => world.originBytes >= at * sizeBytes);
    writeOff(inflict(cluster, filesOfJobs[0]?.[0] as SimFile));
  }

  const floorMs = Math.max(
    Math.ceil((jobs * perJob) / agents.length) * downloadMs,
    world.hardware.msFor(world.origin.uplink, jobs * sizeBytes),
    (1000 * sizeBytes) / Math.min(shards, perJob) / clientBytesPerSecond,
  );
  cluster.runUntil('the fetches', () => unfinished.size === 0, 60_000 + (spread + HANG_DOWNLOADS) * floorMs);
  const healthy = tasks
    .filter(({ agent }) => !victims.has(agent) && !slowed.has(agent))
    .flatMap(({ fetch }) => fetch ?? []);
  if (healthy.length === 0) throw new Error('no healthy node had a fetch to time');
  cluster.finish(healthy);
  const most = (name: keyof SimAgent['load']) =>
    Math.max(...[...world.agents.values()].map((agent) => agent.load[name] - (before.get(agent)?.[name] ?? 0)));
  return {
    ...timesOf(
      healthy.map(({ startMs, endMs = Infinity }) => endMs - startMs),
      world.originBytes,
    ),
    floorSeconds: floorMs / 1000,
    fetches: tasks.length,
    died: victims.size,
    slowed: slowed.size,
    busiest: {
      connections: Math.max(...[...world.agents.values()].map(({ connections }) => connections.most)),
      cpuSeconds: most('cpuSeconds'),
      uploadBytes: most('uploadBytes'),
      controlItems: most('controlItems'),
    },
    zoneBytes: cluster.zoneBytes,
    baseline: readEverywhere(
      cluster.options,
      tasks.map(({ delayMs }) => delayMs),
      sizeBytes,
    ),
  };
}

interface Task {
  readonly agent: SimAgent;
  readonly files: readonly SimFile[];
  readonly delayMs: number;
  fetch?: Fetch;
}

/** Their sizes differ by at most a byte. */
function shardsOf(job: number, totalBytes: number, count: number): SimFile[] {
  return Array.from({ length: count }, (_, shard) => {
    const name = count === 1 ? `${job}` : `${job}s${shard}`;
    return { key: `k${name}`, content: { cid: `b${name}`, sizeBytes: Math.floor((totalBytes + shard) / count) } };
  });
}

function timesOf(durationsMs: number[], originBytes: number): Times {
  const sorted = durationsMs.toSorted((a, b) => a - b);
  const at = (share: number) => (sorted[Math.ceil(share * sorted.length) - 1] ?? 0) / 1000;
  return { p50Seconds: at(0.5), p99Seconds: at(0.99), maxSeconds: at(1), originBytes };
}

/** Nothing is forwarded, so a few pieces for each node give the same times as blocks would. */
const BASELINE_PIECES = 64;

/** The same starts, on the same links, with every node reading the origin and none failing. */
function readEverywhere(options: SimOptions, delaysMs: readonly number[], sizeBytes: number): Times {
  const { world } = new SimCluster(options);
  const { clock, origin } = world;
  const pieceBytes = sizeBytes / BASELINE_PIECES;
  const durationsMs: number[] = [];
  for (const delayMs of delaysMs) {
    const read = (piece: number): void => {
      if (piece === BASELINE_PIECES) durationsMs.push(clock.nowMs - delayMs);
      else {
        const takenMs =
          clock.nowMs +
          (1000 * pieceBytes) / Math.min(options.bytesPerSecond, options.clientBytesPerSecond ?? Infinity);
        clock.at(Math.max(takenMs, world.hardware.book(origin.uplink, clock.nowMs, pieceBytes)), () => read(piece + 1));
      }
    };
    clock.at(delayMs, () => clock.at(world.askOrigin(), () => read(0)));
  }
  clock.runUntil(() => durationsMs.length === delaysMs.length, Infinity);
  return timesOf(durationsMs, world.originBytes);
}
