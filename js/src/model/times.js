/** @import { ProfileBrief } from "../types" */

/**
 * The profile's time for each line of a file, slowest first.
 * @param {ProfileBrief | null} profile
 * @param {string | undefined} file
 */
export const timesIn = (profile, file) =>
  new Map(profile?.line_times.filter((one) => one.file === file).map((one) => [one.line, one]));
