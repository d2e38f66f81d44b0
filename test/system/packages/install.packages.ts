/** The packages as a new user gets them: by the README's own lines, in an empty folder outside the checkout. */
import { Admin, Kafka, Producer } from "@effect-sarama/core"
import { type Command, runCommand, startChild, temporaryFolder } from "@effect-sarama/tools/processes"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { cpSync, existsSync, globSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { unique, until } from "../../support/harness.ts"
import { root } from "../programs/program.ts"

const names = ["core", "consumer", "testing", "fetch"]
const client = "node_modules/@confluentinc/kafka-javascript"
const pinned: Record<string, string> = JSON.parse(readFileSync(join(root, "package.json"), "utf8")).devDependencies
const versioned = (...packages: Array<string>) => packages.map((name) => `${name}@${pinned[name]}`)

// Without the export condition that points at the sources, and without the settings of the npm that runs this test.
const inherited = Object.keys(process.env).filter((name) =>
  /^(NODE_OPTIONS|VITEST.*|KAFKA_.*|npm_config_(local_prefix|allow_scripts))$/.test(name)
)
const command = (folder: string, ...words: Array<string>): Command => ({
  name: words.join(" "),
  program: "env",
  args: [
    ...inherited.flatMap((name) => ["-u", name]),
    "NO_COLOR=1",
    "npm_config_prefer_offline=true",
    "npm_config_audit=false",
    "sh",
    "-c",
    'cd "$0" && exec "$@"',
    folder,
    ...words
  ]
})
const run = (folder: string, ...words: Array<string>) => runCommand(command(folder, ...words))

const readme = readFileSync(join(root, "README.md"), "utf8")
const [installLines, useLines] = readme.matchAll(/^```sh\n([^]*?)^```/gm).map(([, lines]) => lines!)
const [testLine, mainLine] = useLines!.replaceAll(/ +#.*/g, "").split("\n")

/** Runs a program until it has billed an order, stops it with SIGTERM, and expects a commit and exit code 0. */
const billsAndStops = Effect.fnUntraced(
  function* (folder: string, name: string, line: string) {
    const amount = unique("amount")
    const { offset } = yield* (yield* Producer.make()).send({ topic: name, value: amount })
    let output = ""
    const child = yield* startChild(command(folder, "sh", "-c", `exec env ${line}`), (text) => (output += text))
    yield* Effect.raceFirst(
      child.exited,
      until(`${line} to bill`, () => output.includes(`billing ${amount}`))
    )
    expect(yield* child.end("SIGTERM"), output + child.stderr()).toBe(0)
    expect(output).toContain("released")
    expect(child.stderr()).toBe("")
    expect(yield* (yield* Admin.make).committedOffsets(name)).toMatchObject([{ offset: offset + 1 }])
  },
  Effect.scoped,
  Effect.provide(Kafka.layer({ brokers }))
)

/** Follows the README in a new folder, which it gives. `edit` may change the install lines. */
const followReadme = Effect.fnUntraced(function* (
  prefix: string,
  fastReader: string,
  edit: (lines: string) => string = (lines) => lines
) {
  const parent = yield* temporaryFolder("user")
  const folder = join(parent, "my-app")
  const write = (file: string, text: string) => writeFileSync(join(folder, file), text)
  const read = (file: string) => readFileSync(join(folder, file), "utf8")

  // The client's install script downloads its addon, which is copied in further down.
  const noDownload = `npm pkg set --json "allowScripts[@confluentinc/kafka-javascript]=false"`
  const lines = edit(installLines!)
    .replaceAll("../my-app", folder)
    .replace(/npm init.*/, `$&\n${noDownload}`)
  yield* run(root, "bash", "-ec", lines)
  expect(globSync("**/node_modules/effect/package.json", { cwd: folder })).toHaveLength(1)
  expect(globSync("**/node_modules/@platformatic/kafka", { cwd: folder })).toEqual([])
  expect(existsSync(join(folder, client, "build/Release/confluent-kafka-javascript.node"))).toBe(false)

  for (const [, file, code] of readme.matchAll(/^```ts title="(.+)"\n([^]*?)^```/gm)) {
    write(file!, code!.replaceAll("@effect-sarama/", prefix))
  }
  expect(yield* run(folder, "sh", "-c", testLine!)).toContain("1 passed")

  // The broker is shared, so the group and the topic get a name of their own.
  const name = unique("readme")
  write("main.ts", read("main.ts").replaceAll(/"billing"|"orders"/g, `"${name}"`))
  yield* Effect.flatMap(Admin.make, (admin) => admin.ensureTopic({ name, partitions: 1 })).pipe(
    Effect.scoped,
    Effect.provide(Kafka.layer({ brokers }))
  )
  const main = mainLine!.replace("localhost:9092", brokers.join())
  const failureOf = (line: string, at = folder) => Effect.map(Effect.flip(run(at, "sh", "-c", line)), String)
  expect(yield* failureOf("node main.ts")).toContain("KAFKA_BROKERS is not set")
  expect(yield* failureOf(main)).toContain("npm rebuild @confluentinc/kafka-javascript")
  cpSync(join(root, client, "build"), join(folder, client, "build"), { recursive: true, verbatimSymlinks: true })
  yield* billsAndStops(folder, name, main)

  yield* run(folder, "npm", "install", fastReader, "esbuild@0.28.2", ...versioned("typescript", "@types/node"))
  write(
    "fast.ts",
    read("main.ts").replace(/import \{ Kafka .*/, `import { DirectFetch as Kafka } from "${prefix}fetch"`)
  )
  const strict = "--strict --module nodenext --target es2024 --types node --allowImportingTsExtensions --skipLibCheck"
  yield* run(folder, "sh", "-c", `npx --no -- tsc --noEmit ${strict} *.ts`)
  yield* billsAndStops(folder, name, main.replace("main.ts", "fast.ts"))

  const operating = readFileSync(join(root, "docs/operating.md"), "utf8")
  yield* run(folder, "sh", "-c", operating.match(/^npx esbuild .*/m)![0])
  const bundle = main.replace("main.ts", "main.cjs")
  yield* billsAndStops(folder, name, bundle)
  cpSync(join(folder, "main.cjs"), join(parent, "main.cjs"))
  expect(yield* failureOf(bundle, parent)).toContain("leave the package external")
  return folder
})

describe.concurrent("a new user", () => {
  it.live("follows the README, with tarballs that pass publint and attw", () =>
    Effect.gen(function* () {
      const folder = yield* followReadme("@effect-sarama/", "./effect-sarama-fetch-0.1.0.tgz")
      for (const name of names) {
        const tarball = join(folder, `effect-sarama-${name}-0.1.0.tgz`)
        const files = (yield* run(folder, "tar", "-tzf", tarball)).split("\n")
        const expected = ["LICENSE", "dist/index.js", "dist/index.js.map", "dist/index.d.ts", "src/index.ts"]
        expect(files).toEqual(expect.arrayContaining(expected.map((file) => `package/${file}`)))
        yield* run(root, "node_modules/.bin/publint", "run", tarball, "--strict")
        yield* run(root, "node_modules/.bin/attw", tarball, "--profile", "esm-only", "--no-definitely-typed")
      }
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
      yield* followReadme("effect-sarama/", versioned("@platformatic/kafka")[0]!, (lines) =>
        lines.replace(/ && npm run build.*/, "").replace(/\S+\.tgz/, `git+file://${repository}`)
      )
    })
  )
})
