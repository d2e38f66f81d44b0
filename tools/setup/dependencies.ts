import { existsSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { run, say, type Step } from "./commands.ts"
import { root } from "./paths.ts"

const packagesIn = (lockfile: string): Record<string, { version?: string; optional?: boolean }> =>
  existsSync(join(root, lockfile)) ? JSON.parse(readFileSync(join(root, lockfile), "utf8")).packages : {}

export const dependencies: Step = {
  // npm's own record of what it installed, unlike a stamp file, stays true after a manual `npm install`.
  isDone: () => {
    const installed = packagesIn("node_modules/.package-lock.json")
    return Object.entries(packagesIn("package-lock.json")).every(([path, wanted]) => {
      const found = installed[path]
      return found === undefined ? path === "" || wanted.optional : found.version === wanted.version
    })
  },
  perform: () => {
    say("Installing the npm dependencies")
    // No dependency needs its install script but the Confluent client, which has a step of its own.
    run("npm", ["install", "--no-save", "--ignore-scripts", "--include=dev", "--include=optional", "--no-audit"])
  }
}
