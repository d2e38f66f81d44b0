/** The packages as a new user gets them: packed, and installed in an empty folder outside the checkout. */
import { runCommand, temporaryFolder } from "@effect-sarama/tools/processes"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { cpSync, existsSync, globSync, readdirSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { unique } from "../../support/harness.ts"
import { root } from "../programs/program.ts"

const names = ["core", "consumer", "testing", "fetch"]
const client = "node_modules/@confluentinc/kafka-javascript"
const pinned: Record<string, string> = JSON.parse(readFileSync(join(root, "package.json"), "utf8")).devDependencies
const versioned = (...packages: Array<string>) => packages.map((name) => `${name}@${pinned[name]}`)
const userTools = versioned("effect", "typescript", "@types/node", "vitest", "@effect/vitest")

// Without the export condition that points at the sources, and without the settings of the npm that runs this test.
const inherited = Object.keys(process.env).filter((name) =>
  /^(NODE_OPTIONS|VITEST.*|npm_config_(local_prefix|allow_scripts))$/.test(name)
)
const run = (folder: string, ...command: Array<string>) =>
  runCommand({
    name: command.join(" "),
    program: "env",
    args: [
      ...inherited.flatMap((name) => ["-u", name]),
      `KAFKA_BROKERS=${brokers.join()}`,
      "sh",
      "-c",
      'cd "$0" && exec "$@"',
      folder,
      ...command
    ]
  })

const install = (folder: string, ...packages: Array<string>) =>
  run(folder, "npm", "install", "--prefer-offline", "--no-audit", ...packages)

/** Writes the project, whose addon is never built, and uses it as a user would. */
const useAsNewUser = Effect.fnUntraced(function* (prefix: string, packages: Array<string>, fastReader: Array<string>) {
  const folder = yield* temporaryFolder("user")
  const write = (file: string, json: object) => writeFileSync(join(folder, file), JSON.stringify(json))
  const source = join(import.meta.dirname, "project")
  for (const file of readdirSync(source)) {
    writeFileSync(join(folder, file), readFileSync(join(source, file), "utf8").replaceAll("@effect-sarama/", prefix))
  }
  write("package.json", { type: "module", private: true, allowScripts: { "@confluentinc/kafka-javascript": false } })
  const compilerOptions = {
    strict: true,
    module: "nodenext",
    target: "es2024",
    types: ["node"],
    noEmit: true,
    allowImportingTsExtensions: true
  }
  write("tsconfig.json", { compilerOptions: { ...compilerOptions, skipLibCheck: true } })

  yield* install(folder, ...packages, ...userTools)
  expect(globSync("**/node_modules/effect/package.json", { cwd: folder })).toHaveLength(1)
  expect(globSync("**/node_modules/@platformatic/kafka", { cwd: folder })).toEqual([])
  expect(existsSync(join(folder, client, "build/Release/confluent-kafka-javascript.node"))).toBe(false)
  expect(yield* run(folder, "npx", "--no", "vitest", "run")).toContain("1 passed")
  expect((yield* Effect.flip(run(folder, "node", "main.ts", unique("topic")))).message).toContain(
    "npm rebuild @confluentinc/kafka-javascript"
  )

  yield* install(folder, ...fastReader)
  yield* run(folder, "npx", "--no", "--", "tsc")
  // In place of the install script, which downloads it.
  cpSync(join(root, client, "build"), join(folder, client, "build"), { recursive: true, verbatimSymlinks: true })
  expect(yield* run(folder, "node", "main.ts", unique("topic"))).toBe("handled one\n")
  expect(yield* run(folder, "node", "main.ts", unique("topic"), "fast")).toBe("handled one\n")
})

describe.concurrent("a new user", () => {
  it.live("installs the tarballs, which pass publint and attw", () =>
    Effect.gen(function* () {
      const folder = yield* temporaryFolder("tarballs")
      yield* run(
        root,
        "npm",
        "pack",
        "--pack-destination",
        folder,
        ...names.map((name) => `--workspace=packages/${name}`)
      )
      const tarballs = names.map((name) => join(folder, `effect-sarama-${name}-0.1.0.tgz`))
      for (const tarball of tarballs) {
        const files = (yield* run(folder, "tar", "-tzf", tarball)).split("\n")
        const expected = ["LICENSE", "dist/index.js", "dist/index.js.map", "dist/index.d.ts", "src/index.ts"]
        expect(files).toEqual(expect.arrayContaining(expected.map((file) => `package/${file}`)))
        yield* run(root, "node_modules/.bin/publint", "run", tarball, "--strict")
        yield* run(root, "node_modules/.bin/attw", tarball, "--profile", "esm-only", "--no-definitely-typed")
      }
      yield* useAsNewUser("@effect-sarama/", tarballs.slice(0, 3), tarballs.slice(3))
    })
  )

  it.live("installs effect-sarama from a git URL", () =>
    Effect.gen(function* () {
      // A repository of the files as they are now, committed or not.
      const repository = yield* temporaryFolder("repository")
      const files = (yield* run(root, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")).split(
        "\0"
      )
      for (const file of files)
        if (file && existsSync(join(root, file))) cpSync(join(root, file), join(repository, file))
      const identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
      for (const args of [["init"], ["add", "."], [...identity, "commit", "-m", "Snapshot"]])
        yield* run(repository, "git", ...args)
      yield* useAsNewUser("effect-sarama/", [`git+file://${repository}`], versioned("@platformatic/kafka"))
    })
  )
})
