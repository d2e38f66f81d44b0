import { parseArgs } from "node:util"

const usage = `Usage: npm start -- [flags]
  --consumers <n>       members of the group (5)
  --partitions <n>      partitions of the topic, if it has to be created (3)
  --duration <seconds>  stop after this long
  --messages <n>        stop after this many messages
  --clean-exit          delete the topic at the end, if this run created it
  --wake-up             let one poller serve quiet partitions
It runs in memory, or on the cluster that KAFKA_BROKERS names.`

/** What the command line asks of the lab; with no limit, it runs until a signal. */
export interface LabFlags {
  readonly consumers: number
  readonly partitions: number
  readonly seconds: number
  readonly messages: number
  readonly cleanExit: boolean
  readonly wakeUp: boolean
}

const number = (flag: string, text: string | undefined, fallback: number, min: number, max = Infinity): number => {
  if (text === undefined) return fallback
  const value = text.trim() === "" ? NaN : Number(text)
  const kind = flag === "duration" ? "number" : "whole number"
  if (value >= min && value <= max && (kind === "number" || Number.isInteger(value))) return value
  const range = max === Infinity ? `of at least ${min}` : `from ${min} to ${max}`
  throw new Error(`--${flag} must be a ${kind} ${range}, but is ${JSON.stringify(text)}.`)
}

/** Reads the flags, or prints the usage and exits. */
export const labFlags = (): LabFlags => {
  try {
    const text = { type: "string" } as const
    const on = { type: "boolean", default: false } as const
    const { values } = parseArgs({
      options: {
        consumers: text,
        partitions: text,
        duration: text,
        messages: text,
        "clean-exit": on,
        "wake-up": on,
        help: on
      }
    })
    if (values.help) {
      console.log(usage)
      process.exit(0)
    }
    return {
      consumers: number("consumers", values.consumers, 5, 1, 100),
      partitions: number("partitions", values.partitions, 3, 1, 1000),
      seconds: number("duration", values.duration, Infinity, 0),
      messages: number("messages", values.messages, Infinity, 0),
      cleanExit: values["clean-exit"],
      wakeUp: values["wake-up"]
    }
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${usage}`)
    process.exit(2)
  }
}
