/** The scheduler's delays that depend on each other. A delay that stands alone is beside the code that uses it. */
import { JOIN_TIMEOUT_MS } from '../cluster/membership/seeds.ts';

/** A holder gathers its announcements for this long, which also keeps them out of the way of a transfer's last moments. */
export const ANNOUNCE_DELAY_MS = 500;
/** When a CID's last known holder goes, another may be about to announce its copy. */
export const LATE_HOLDERS_MS = 2 * ANNOUNCE_DELAY_MS;
/** A CID has no origin to fall back on, so its holders get this long to announce it before it is called missing. */
export const COLLECT_HOLDERS_MS = 3 * ANNOUNCE_DELAY_MS;

/** After a coordinator has failed, its readers and holders get this long to report before a new reader is named. */
export const COLLECT_REPORTS_MS = 1000;
/** A holder that must announce its keys again does so well within that time. */
export const REANNOUNCE_DELAY_MS = COLLECT_REPORTS_MS / 20;
/** A coordinator whose key has become another member's also says so well within that time. */
export const HANDOFF_DELAY_MS = COLLECT_REPORTS_MS / 5;
/** A new coordinator collects reports before it says who the holders are. */
export const FIND_HOLDERS_TIMEOUT_MS = 2 * COLLECT_REPORTS_MS;

/** An agent answers as a coordinator only once it has joined the cluster. */
export const COORDINATOR_TIMEOUT_MS = JOIN_TIMEOUT_MS + 2000;
/** An agent has restarted and joined within this time, even if its first seed is down. */
export const RESTART_MS = JOIN_TIMEOUT_MS + 12_000;
