import { Layer, Logger, References } from "effect"
import { appendFileSync } from "node:fs"

/** Appends every line at once, so that a killed process loses none. Debug is the level of librdkafka's lines. */
export const logTo = (file: string): Layer.Layer<never> =>
  Layer.merge(
    Logger.layer([Logger.map(Logger.formatLogFmt, (line) => appendFileSync(file, `${line}\n`))]),
    Layer.succeed(References.MinimumLogLevel, "Debug")
  )
