import { cpSync, existsSync, readFileSync, realpathSync, renameSync, rmSync } from "node:fs"
import { join, relative } from "node:path"
import { probe, run, say, SetupError, type Step } from "./commands.ts"
import { cache, root } from "./paths.ts"
import { provide, type Requirement } from "./system.ts"

const node = process.execPath
const client = join(root, "node_modules/@confluentinc/kafka-javascript")
const build = join(client, "build")
const binary = "Release/confluent-kafka-javascript.node"

// Loading it also catches a binary for another Node, and a shared library that has since been removed.
const loads = () => probe(node, ["-e", "require(process.argv[1])", join(build, binary)]) !== undefined

const headers = ["openssl/ssl.h", "zlib.h", "zstd.h", "sasl/sasl.h", "curl/curl.h"]

const buildTools: Requirement = {
  name: "A C++ toolchain with librdkafka's libraries",
  isMet: () =>
    ["make", "python3"].every((program) => probe(program, ["--version"]) !== undefined) &&
    probe("c++", ["-fsyntax-only", "-x", "c++", "-"], {
      input: headers.map((header) => `#include <${header}>\n`).join("")
    }) !== undefined,
  from: "your system's packages (on macOS: `xcode-select --install; brew install openssl zstd`, with Homebrew's include folder in CPATH)",
  debian: "g++ make python3 libssl-dev zlib1g-dev libzstd-dev libsasl2-dev libcurl4-openssl-dev".split(" ")
}

const download = () => {
  say("Downloading the Confluent client's prebuilt addon")
  probe(node, [join(root, "node_modules/.bin/node-pre-gyp"), "install", "--update-binary"], {
    cwd: client,
    timeout: 20_000
  })
}

const compile = () => {
  say("No prebuilt addon could be had; building it from source, once (about 2 minutes)")
  provide(buildTools)
  // JOBS breaks librdkafka's nested make, and static linking would download more sources.
  const { JOBS: _, ...env } = process.env
  // Through npm, which supplies node-gyp.
  run("npm", ["exec", "--no", "-c", "node-pre-gyp install --build-from-source"], {
    cwd: client,
    env: { ...env, CKJS_LINKING: "dynamic", npm_config_nodedir: join(realpathSync(node), "../..") }
  })
}

/** Copies what is needed at run time: the addon, and the shared librdkafka of a build from source. */
const copy = (from: string, to: string) => {
  rmSync(to, { recursive: true, force: true })
  cpSync(from, to, {
    recursive: true,
    verbatimSymlinks: true,
    filter: (path) => {
      const name = relative(from, path)
      return ["", "Release", "deps", binary].includes(name) || /^deps\/lib.*\.(so|dylib)/.test(name)
    }
  })
}

export const addon: Step = {
  isDone: loads,
  perform: () => {
    const { version } = JSON.parse(readFileSync(join(client, "package.json"), "utf8"))
    const cached = join(cache, `addon-${version}-${process.versions.modules}-${process.platform}-${process.arch}`)
    if (existsSync(cached)) {
      say(`Restoring the Confluent addon from ${cached}`)
      copy(cached, build)
      if (loads()) return
    }
    download()
    if (!loads()) compile()
    if (!loads()) throw new SetupError(`The addon was built, but ${join(build, binary)} does not load.`)
    copy(build, `${cached}.partial`)
    rmSync(cached, { recursive: true, force: true })
    renameSync(`${cached}.partial`, cached)
  }
}
