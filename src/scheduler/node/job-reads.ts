/**
 * Decides which of a job's files this node offers to read from the origin. It offers them one by one, so the first node to ask
 * does not become the reader of them all, and the reads are spread over the job's nodes. A node that proves slow gives
 * its reads up again.
 */
import { Alarm } from '../../async/clock.ts';
import type { Platform } from '../../cluster/platform.ts';

/** To read a smaller file takes little longer than to agree on who should. */
const MIN_FILE_BYTES = 1024 * 1024;
/** A job's files come one by one, as the origin gives their versions. Most come within this time of the first. */
const GATHER_MS = 20;
/**
 * The next file is offered once this share of each earlier one has been read. By then, nodes that started a little later
 * have taken theirs. To wait for the whole would leave the job's last few files to be read alone, each at one client's rate.
 */
const HEAD_START = 1 / 4;
/** Files that are read within this time are offered several at once, or the origin's latency would set the pace. */
const RATE_WINDOW_MS = 500;
/** Reads that bring nothing for this long, and offers that get no answer, hold the next file back no longer. */
const STALL_MS = 1000;
/** The largest files go first. Nodes choose at random among those of nearly that size, so that their offers differ. */
const NEARLY = 3 / 4;
/**
 * A slow node's other files crowd out the one that it reads, which then looks like a slow origin. So once it has been demoted
 * in this many files, it asks to be demoted in all. One demotion may be chance.
 */
const DEMOTIONS_OF_SLOW_NODE = 2;

/**
 * Where a job's readers share the origin's link, each gains by another connection only what the others lose. All would go on
 * adding connections, and blocks that come far out of order leave the links between the nodes idle. So a job's files share this
 * many connections, unless a file is so large that what they read ahead is a small part of it.
 */
const CONNECTIONS = { shared: 16, bytesEach: 16 * 1024 * 1024 };

export interface JobFile {
  readonly sizeBytes: number;
  doneBytes(): number;
  /** Tells the file's coordinator that this node will read it. */
  offer(): void;
  /** Tells it that this node should feed nobody. */
  demote(): void;
}

type Context = Pick<Platform, 'clock' | 'random'>;

/** The files of one job that are on their way to this node. */
export class JobReads {
  private readonly files = new Set<JobFile>();
  /** These have no order yet, and this node has not offered to read them. */
  private readonly deferred = new Set<JobFile>();
  /** This node has offered to read these, or is reading them. */
  private readonly taken = new Set<JobFile>();
  /** These have had an order, so this node has a place in their plans. */
  private readonly placed = new Set<JobFile>();
  /** In these, this node has been demoted or has asked to be. They stay here once they have ended. */
  private readonly demotions = new Set<JobFile>();
  private readonly gathering: Alarm;
  private readonly stall: Alarm;
  private window = { fromMs: -Infinity, bytes: 0, earlierBytes: 0 };
  private hasProgressed = false;
  private mostFiles = 0;

  constructor(
    private readonly context: Context,
    private readonly onEmpty: () => void,
  ) {
    this.gathering = new Alarm(context.clock);
    this.stall = new Alarm(context.clock);
  }

  get fileCount(): number {
    return this.files.size;
  }

  isDeferred(file: JobFile): boolean {
    return this.deferred.has(file);
  }

  maxConnectionsFor({ sizeBytes }: JobFile): number {
    return Math.floor(Math.max(1, CONNECTIONS.shared / this.mostFiles, sizeBytes / CONNECTIONS.bytesEach));
  }

  /** The file is deferred at first, and is never offered from within this call. */
  add(file: JobFile): void {
    this.gathering.ensure(this.files.size === 0 ? GATHER_MS : 0, () => this.offerMore());
    this.files.add(file);
    this.deferred.add(file);
    this.mostFiles = Math.max(this.mostFiles, this.files.size);
  }

  /** A coordinator may also order a read that was not offered, when another reader has failed. */
  ordered(file: JobFile, order: 'read' | 'follow'): void {
    this.deferred.delete(file);
    this.placed.add(file);
    if (order === 'read') this.taken.add(file);
    else this.taken.delete(file);
    this.hasProgressed = true;
    this.demoteIfSlow();
    this.offerMore();
  }

  demoted(file: JobFile): void {
    this.demotions.add(file);
    this.demoteIfSlow();
  }

  progressed(file: JobFile, bytes: number): void {
    if (!this.taken.has(file)) return;
    this.currentWindow().bytes += bytes;
    this.hasProgressed = true;
    this.offerMore();
  }

  remove(file: JobFile): void {
    for (const set of [this.files, this.deferred, this.taken, this.placed]) set.delete(file);
    this.offerMore();
    if (this.files.size > 0) return;
    this.gathering.clear();
    this.onEmpty();
  }

  private demoteIfSlow(): void {
    if (this.demotions.size < DEMOTIONS_OF_SLOW_NODE) return;
    for (const file of this.placed) {
      if (!this.demotions.has(file)) file.demote();
      this.demotions.add(file);
    }
  }

  private offerMore(): void {
    while (this.deferred.size > 0 && !this.gathering.isPending && this.hasRoom()) this.offerNext();
    if (this.deferred.size === 0) this.stall.clear();
    else this.stall.ensure(STALL_MS, () => this.checkProgress());
  }

  private checkProgress(): void {
    if (!this.hasProgressed) this.offerNext();
    this.hasProgressed = false;
    this.offerMore();
  }

  private hasRoom(): boolean {
    const { bytes, earlierBytes } = this.currentWindow();
    let owedBytes = 0;
    for (const file of this.taken) owedBytes += Math.max(0, HEAD_START * file.sizeBytes - file.doneBytes());
    return owedBytes <= HEAD_START * Math.max(bytes, earlierBytes);
  }

  private offerNext(): void {
    const deferred = [...this.deferred];
    const largestBytes = Math.max(...deferred.map(({ sizeBytes }) => sizeBytes));
    const choice = deferred.filter(({ sizeBytes }) => sizeBytes >= NEARLY * largestBytes);
    const file = choice[Math.floor(this.context.random() * choice.length)] as JobFile;
    this.deferred.delete(file);
    this.taken.add(file);
    file.offer();
  }

  /** What this node has read of the job in this window of time, and in the one before. */
  private currentWindow() {
    const nowMs = this.context.clock.nowMs();
    const windows = Math.floor((nowMs - this.window.fromMs) / RATE_WINDOW_MS);
    if (windows > 0) this.window = { fromMs: nowMs, bytes: 0, earlierBytes: windows === 1 ? this.window.bytes : 0 };
    return this.window;
  }
}

/** A node's running jobs. None waits for another's reads. */
export class Jobs {
  private readonly byId = new Map<string, JobReads>();

  constructor(private readonly context: Context) {}

  /** The job that the file is now part of. A file that is too small to be worth it is part of none. */
  add(id: string, file: JobFile): JobReads | undefined {
    if (file.sizeBytes < MIN_FILE_BYTES) return undefined;
    const reads = this.byId.get(id) ?? new JobReads(this.context, () => this.byId.delete(id));
    this.byId.set(id, reads);
    reads.add(file);
    return reads;
  }
}
