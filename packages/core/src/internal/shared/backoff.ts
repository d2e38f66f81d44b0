/** The pause before the next attempt, after so many failures in a row. The first retry is at once, since that often succeeds. */
export const backoffMs = (failures: number, longestMs: number = 1000): number =>
  failures <= 1 ? 0 : Math.min(longestMs, 25 * 2 ** (failures - 1))
