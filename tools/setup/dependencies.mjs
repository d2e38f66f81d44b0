import { existsSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { run, say, SetupError } from "./commands.mjs"
import { node, root } from "./paths.mjs"

/**
 * @param {string} lockfile
 * @returns {Record<string, { version?: string, optional?: boolean }>}
 */
const packagesIn = (lockfile) =>
  existsSync(join(root, lockfile)) ? JSON.parse(readFileSync(join(root, lockfile), "utf8")).packages : {}

/** @type {import("./steps.mjs").Step} */
export const dependencies = {
  // npm's own record of what it installed, unlike a stamp file, stays true after a manual `npm install`.
  isDone: () => {
    const installed = packagesIn("node_modules/.package-lock.json")
    return (
      existsSync(node) &&
      Object.entries(packagesIn("package-lock.json")).every(([path, wanted]) => {
        const found = installed[path]
        return found === undefined ? path === "" || wanted.optional : found.version === wanted.version
      })
    )
  },
  perform: () => {
    say("Installing the npm dependencies and Node 24")
    // No dependency needs its install script but the Confluent client, which has a step of its own.
    run("npm", ["install", "--no-save", "--ignore-scripts", "--include=dev", "--include=optional", "--no-audit"])
    if (!existsSync(node)) {
      throw new SetupError(`No Node 24 is pinned for ${process.platform}-${process.arch}. Use Linux, macOS or WSL.`)
    }
  }
}
