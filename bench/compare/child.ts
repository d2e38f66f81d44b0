// One run of a JavaScript contender; the argument is its Job as JSON.
import { type Job, type Modes, Tally } from "./tally.ts"

const job: Job = JSON.parse(process.argv[2]!)
const { modes }: { modes: Modes } = await import(job.client)
await modes[job.mode]!(job, new Tally(job))
