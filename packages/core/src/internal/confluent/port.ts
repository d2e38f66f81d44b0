import * as Effect from "effect/Effect"
import * as RcRef from "effect/RcRef"
import * as Check from "../shared/check.ts"
import * as Login from "../shared/login.ts"
import type { Settings } from "../../Connection.ts"
import type * as Port from "../../Port.ts"
import * as Admin from "./admin/admin.ts"
import { load } from "./native/binding.ts"
import * as Log from "./native/log.ts"
import * as Member from "./member/member.ts"
import * as Producer from "./producer/producer.ts"
import { checkRaw } from "./native/properties.ts"
import * as Reader from "./reader/reader.ts"

/** The port on the Confluent client. Its users share one admin client, for as long as any of them needs it. */
export const make = (settings: Settings, login: Login.Login = Login.make(settings)): Port.Client<Port.Port> =>
  Effect.gen(function* () {
    const binding = yield* load
    yield* Check.run(() => checkRaw(binding, settings.rdkafka))
    const driver = { binding, settings, login, log: yield* Log.make }
    const admin = RcRef.get(yield* RcRef.make({ acquire: Admin.make(driver) }))
    return {
      admin,
      member: (options) => Member.make(driver, admin, options),
      reader: (options) => Reader.make(driver, admin, options),
      producer: (options) => Producer.make(driver, options)
    } satisfies Port.Port
  })
