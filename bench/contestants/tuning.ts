/** A peer's settings, by the names that the peer itself gives them. */
export type Tuning = Record<string, number | boolean | string>;

/** As a command's long options. `true` gives the option alone, and `false` leaves it out. */
export function longOptions(tuning: Tuning): string[] {
  return Object.entries(tuning).flatMap(([name, value]) => {
    if (typeof value === 'boolean') return value ? [`--${name}`] : [];
    return [`--${name}=${value}`];
  });
}
