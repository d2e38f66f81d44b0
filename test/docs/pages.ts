import { globSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { root } from "../system/programs/program.ts"

/** The text of the README and of each page of the manual, by path. */
export const pages = new Map(
  globSync(["README.md", "docs/*.md"], { cwd: root }).map((path) => [path, readFileSync(join(root, path), "utf8")])
)
