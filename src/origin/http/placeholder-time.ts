/** Recognises the constant times that reproducible builds stamp on every file, whatever it holds. */

const HOUR_MS = 3_600_000;
/** Earlier times are the epochs of Unix and zip, or near them: Nix, OSTree, Jib, buildpacks, Gradle and npm. */
const EARLIEST_REAL_MS = Date.parse('1990-01-01');
const LATER_CONSTANTS_MS = [
  '2000-01-01', // Bazel's tars
  '2001-01-01', // what Date.parse makes of the year 1, which is the zero time of Go and .NET
  '2006-07-24T01:21:28Z', // Cargo, and Rust's tar library
  '2008-01-01', // Android
  '2009-01-01', // Android
  '2010-01-01', // Bazel's jars
  '2016-01-01', // Flit and Poetry
  '2020-02-02', // Hatch
].map(Date.parse);
/** A zip holds local times, so unpacking one shifts them by a time zone. */
const ZONES = { maxOffsetMs: 14 * HOUR_MS, stepMs: HOUR_MS / 4 };
/** Some tools add a second or two, so that a compiled file is newer than its source. */
const MAX_ADDED_MS = 2_000;
const MAX_AHEAD_MS = 7 * 24 * HOUR_MS;

export function isPlaceholderTime(timeMs: number): boolean {
  const isShifted = (constantMs: number) => {
    const sinceMs = timeMs - (constantMs - ZONES.maxOffsetMs);
    return sinceMs >= 0 && sinceMs <= 2 * ZONES.maxOffsetMs + MAX_ADDED_MS && sinceMs % ZONES.stepMs <= MAX_ADDED_MS;
  };
  return timeMs < EARLIEST_REAL_MS || LATER_CONSTANTS_MS.some(isShifted);
}

/** No clock is this wrong, so such a time was set by hand, or clamped to a format's maximum. */
export function isFarAhead(timeMs: number, nowMs: number): boolean {
  return timeMs - nowMs > MAX_AHEAD_MS;
}
