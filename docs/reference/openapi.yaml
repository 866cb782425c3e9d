openapi: 3.1.0
info:
  title: tidegate
  version: 0.2.0
  description: The routes that take or give JSON, except for those that another project's API describes. The manual's pages on the query API and on input formats explain them.
  license: {name: MIT, identifier: MIT}
servers:
  - url: http://127.0.0.1:8086
# A token is needed only with auth.token or auth.tokens_file.
security: [{}, {bearer: []}, {basic: []}]

paths:
  /v1/samples:
    post:
      operationId: writeSamples
      summary: Store samples. A success means that they are in Redis or in the spool.
      parameters:
        - $ref: "#/components/parameters/precision"
        - $ref: "#/components/parameters/on_skew"
        - $ref: "#/components/parameters/extra_label"
        - $ref: "#/components/parameters/db"
        - {name: metric, in: query, schema: {type: string}, description: Reads each sample as a device's own flat object of this metric.}
        - name: labels
          in: query
          schema: {type: string}
          example: device,room
          description: With metric, the members that are labels.
      requestBody:
        required: true
        description: It may also be one sample a line, and may be gzipped.
        content:
          application/json:
            schema:
              anyOf:
                - $ref: "#/components/schemas/Sample"
                - $ref: "#/components/schemas/Samples"
                - type: object
                  minProperties: 1
                  maxProperties: 1
                  additionalProperties: false
                  properties:
                    samples: {$ref: "#/components/schemas/Samples"}
                    metrics: {$ref: "#/components/schemas/Samples"}
      responses:
        "200":
          description: The usable samples are stored.
          headers:
            X-Tidegate-Corrected: {$ref: "#/components/headers/Corrected"}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Receipt", unevaluatedProperties: false}
        "400": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
        4XX: {$ref: "#/components/responses/Error"}

  /write:
    post:
      operationId: writeLines
      summary: Store Influx line protocol. /api/v2/write does the same.
      parameters:
        - $ref: "#/components/parameters/precision"
        - $ref: "#/components/parameters/on_skew"
        - $ref: "#/components/parameters/extra_label"
        - $ref: "#/components/parameters/db"
      requestBody:
        required: true
        content:
          text/plain:
            schema: {type: string}
      responses:
        "204":
          description: Every line is stored.
          headers:
            X-Tidegate-Corrected: {$ref: "#/components/headers/Corrected"}
        "400": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
        4XX: {$ref: "#/components/responses/Error"}

  /v1/query:
    get:
      operationId: query
      summary: A metric's points, or one aggregate for each window.
      parameters:
        - $ref: "#/components/parameters/requiredMetric"
        - $ref: "#/components/parameters/match"
        - {name: field, in: query, schema: {type: array, items: {type: string}}, description: Only these fields.}
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/to"
        - $ref: "#/components/parameters/tz"
        - name: step
          in: query
          schema: {type: string}
          example: 5m
          description: The length of a window. Weeks (1w), months (1M) and years (1y) follow the calendar.
        - $ref: "#/components/parameters/agg"
        - name: max_points
          in: query
          schema: {type: integer, minimum: 1}
          description: Without step, picks one that gives each series at most this many windows.
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
        - {name: format, in: query, schema: {type: string, enum: [json, csv, lp], default: json}}
        - name: partial
          in: query
          schema: {type: boolean, default: false}
          description: With CSV or line protocol, take an answer that lacks points for now in place of a 503.
      responses:
        "200":
          description: One page.
          headers:
            X-Tidegate-Cache: {$ref: "#/components/headers/Cache"}
            X-Tidegate-Next:
              description: With CSV, the cursor of the next page.
              schema: {type: string}
            X-Tidegate-Warning:
              description: With CSV, once for each warning.
              schema: {type: string}
          content:
            application/json:
              schema:
                type: object
                required: [series, next]
                additionalProperties: false
                properties:
                  series:
                    type: array
                    items:
                      $ref: "#/components/schemas/Series"
                      required: [points]
                      unevaluatedProperties: false
                      properties:
                        points: {type: array, items: {$ref: "#/components/schemas/Point"}}
                  step: {type: integer, description: "With aggregates, the length of a window in milliseconds, or its average."}
                  next: {$ref: "#/components/schemas/Next"}
                  warnings: {$ref: "#/components/schemas/Warnings"}
            text/csv:
              schema: {type: string}
            text/plain:
              schema: {type: string, description: Line protocol.}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Error"}

  /v1/top:
    get:
      operationId: top
      summary: A metric's series, ranked by an aggregate over the whole range.
      parameters:
        - $ref: "#/components/parameters/requiredMetric"
        - $ref: "#/components/parameters/match"
        - {name: field, in: query, schema: {type: string}, description: "By default `value`, or the only field with numbers or booleans."}
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/to"
        - $ref: "#/components/parameters/tz"
        - $ref: "#/components/parameters/agg"
        - {name: order, in: query, schema: {type: string, enum: [desc, asc], default: desc}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, default: 10}}
      responses:
        "200":
          description: The ranking.
          headers:
            X-Tidegate-Cache: {$ref: "#/components/headers/Cache"}
          content:
            application/json:
              schema:
                type: object
                required: [series]
                additionalProperties: false
                properties:
                  series:
                    type: array
                    items:
                      $ref: "#/components/schemas/Series"
                      required: [field, value]
                      unevaluatedProperties: false
                      properties:
                        field: {type: string}
                        value: {$ref: "#/components/schemas/Value"}
                  warnings: {$ref: "#/components/schemas/Warnings"}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Error"}

  /v1/latest:
    get:
      operationId: latest
      summary: Each series' newest point.
      parameters:
        - $ref: "#/components/parameters/metric"
        - $ref: "#/components/parameters/match"
        - {name: silent_for, in: query, schema: {type: string}, example: 5m, description: Only series whose newest point is older than this.}
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [series, next]
                additionalProperties: false
                properties:
                  series:
                    type: array
                    items:
                      $ref: "#/components/schemas/Series"
                      required: [points]
                      unevaluatedProperties: false
                      properties:
                        points: {type: array, minItems: 1, maxItems: 1, items: {$ref: "#/components/schemas/Point"}}
                  next: {$ref: "#/components/schemas/Next"}
                  warnings: {$ref: "#/components/schemas/Warnings"}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Error"}

  /v1/series:
    get:
      operationId: listSeries
      summary: The series that have points.
      parameters:
        - $ref: "#/components/parameters/metric"
        - $ref: "#/components/parameters/match"
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/to"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [series, next]
                additionalProperties: false
                properties:
                  series: {type: array, items: {$ref: "#/components/schemas/Series", unevaluatedProperties: false}}
                  next: {$ref: "#/components/schemas/Next"}
                  warnings: {$ref: "#/components/schemas/Warnings"}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Error"}

  /v1/names/metrics:
    get:
      operationId: listMetrics
      summary: The names of metrics.
      parameters:
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/to"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200": {$ref: "#/components/responses/Names"}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Error"}

  /v1/names/fields:
    get:
      operationId: listFields
      summary: The names of a metric's fields.
      parameters:
        - $ref: "#/components/parameters/requiredMetric"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/to"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200": {$ref: "#/components/responses/Names"}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Error"}

  /v1/names/labels:
    get:
      operationId: listLabels
      summary: The names of labels.
      parameters:
        - $ref: "#/components/parameters/metric"
        - $ref: "#/components/parameters/match"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/to"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200": {$ref: "#/components/responses/Names"}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Error"}

  /v1/names/values:
    get:
      operationId: listValues
      summary: The values of a label.
      parameters:
        - {name: label, in: query, required: true, schema: {type: string}}
        - $ref: "#/components/parameters/metric"
        - $ref: "#/components/parameters/match"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/to"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200": {$ref: "#/components/responses/Names"}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Error"}

  /v1/events:
    post:
      operationId: writeEvents
      summary: Store events. One that equals a stored event, time included, is stored once.
      parameters:
        - $ref: "#/components/parameters/precision"
        - $ref: "#/components/parameters/extra_label"
      requestBody:
        required: true
        description: It may also be one event a line, and may be gzipped.
        content:
          application/json:
            schema:
              anyOf:
                - $ref: "#/components/schemas/SentEvent"
                - {type: array, items: {$ref: "#/components/schemas/SentEvent"}}
      responses:
        "200":
          description: The usable events are in Redis.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/EventReceipt", unevaluatedProperties: false}
        "400":
          description: The request was unusable; or, with counts, every event was.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
                if: {required: [rejected]}
                then: {$ref: "#/components/schemas/EventReceipt"}
                unevaluatedProperties: false
        "503": {$ref: "#/components/responses/Unavailable"}
        4XX: {$ref: "#/components/responses/Error"}
    get:
      operationId: listEvents
      summary: Events, in the order of time.
      parameters:
        - $ref: "#/components/parameters/from"
        - $ref: "#/components/parameters/to"
        - $ref: "#/components/parameters/match"
        - {name: kind, in: query, schema: {type: array, items: {type: string}}, description: Only these kinds.}
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [events, next]
                additionalProperties: false
                properties:
                  events: {type: array, items: {$ref: "#/components/schemas/Event"}}
                  next: {$ref: "#/components/schemas/Next"}
                  warnings: {$ref: "#/components/schemas/Warnings"}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Error"}

  /v1/login:
    post:
      operationId: issueCode
      summary: A one-time code with which to sign in as the request's token. It needs the read scope, and takes no session.
      security: [{bearer: []}, {basic: []}]
      responses:
        "200":
          description: The code.
          content:
            application/json:
              schema:
                type: object
                required: [code, expires_in_seconds]
                additionalProperties: false
                properties:
                  code: {type: string}
                  expires_in_seconds: {type: integer}
        "503": {$ref: "#/components/responses/Unavailable"}
        4XX: {$ref: "#/components/responses/Error"}

  /v1/session:
    post:
      operationId: signIn
      summary: Exchange a code for a session that only reads.
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [code], properties: {code: {type: string}}}
      responses:
        "204":
          description: The session has begun.
          headers:
            Set-Cookie: {required: true, schema: {type: string}}
        "429":
          description: Too many wrong codes came from this address.
          headers:
            Retry-After: {required: true, schema: {type: integer}}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Error", unevaluatedProperties: false}
        "503": {$ref: "#/components/responses/Unavailable"}
        4XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: signOut
      summary: End the request's session, if it has one.
      security: [{}, {session: []}]
      responses:
        "204":
          description: There is no session any more.
          headers:
            Set-Cookie: {required: true, schema: {type: string}}
        "503": {$ref: "#/components/responses/Unavailable"}
        4XX: {$ref: "#/components/responses/Error"}

  /v1/status:
    get:
      operationId: status
      summary: This daemon's main figures, and the series whose clocks are wrong.
      responses:
        "200":
          description: The figures.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Status"}
        default: {$ref: "#/components/responses/Error"}

  /health:
    get:
      operationId: health
      summary: Whether the process lives.
      security: []
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema:
                type: object
                required: [name, status, version]
                additionalProperties: false
                properties:
                  name: {const: tidegate}
                  status: {const: pass}
                  version: {type: string}

  /ready:
    get:
      operationId: ready
      summary: Whether a write would be taken now.
      security: []
      responses:
        "200":
          description: It would.
          content:
            application/json:
              schema:
                type: object
                required: [status]
                additionalProperties: false
                properties:
                  status: {const: ready}
        "503": {$ref: "#/components/responses/Unavailable"}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic, description: The token is the password.}
    session: {type: apiKey, in: cookie, name: tidegate_session, description: It also stands for its token on every route that reads.}

  parameters:
    metric: {name: metric, in: query, schema: {type: string}}
    requiredMetric: {name: metric, in: query, required: true, schema: {type: string}}
    match:
      name: match
      in: query
      schema: {type: array, maxItems: 32, items: {type: string}}
      description: "`label=value`, `label!=value`, `label=~pattern` or `label!~pattern`. All must hold."
    from:
      name: from
      in: query
      schema: {type: string}
      example: -2h
      description: Inclusive. Unix time, RFC 3339, a date, `now`, or a time before now. By default an hour back, and for lists all time.
    to: {name: to, in: query, schema: {type: string}, description: "Inclusive, and written like `from`."}
    tz:
      name: tz
      in: query
      schema: {type: string, default: UTC}
      example: Europe/Berlin
      description: The time zone of dates, and of steps in days, weeks, months and years.
    agg: {name: agg, in: query, schema: {type: string, enum: [avg, min, max, sum, count, first, last]}, description: By default avg.}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1}, description: "For one page, up to query.max_points."}
    cursor: {name: cursor, in: query, schema: {type: string}, description: The `next` of the page before.}
    search: {name: search, in: query, schema: {type: string}, description: "Only names that contain this, in any case."}
    precision:
      name: precision
      in: query
      schema: {type: string, enum: [ns, "n", us, u, ms, s, m, h]}
      description: The unit of timestamps. By default their magnitude decides.
    on_skew:
      name: on_skew
      in: query
      schema: {type: string, enum: [correct, reject, backfill]}
      description: Overrides clock.on_skew. With correct, history is moved to the present too. With backfill, it keeps its times.
    extra_label:
      name: extra_label
      in: query
      schema: {type: array, items: {type: string, pattern: "^[^=]+=.+$"}}
      description: Each name=value sets that label on every point, over any that was sent.
    db:
      name: db
      in: query
      schema: {type: string}
      description: The Influx database, also called bucket. Any but the store's first becomes the label db.

  headers:
    Corrected:
      description: How many points were moved to the server's time, if any.
      schema: {type: integer}
    Cache:
      description: "With query.cache_ttl, whether the reply was shared."
      schema: {type: string, enum: [hit, miss]}

  responses:
    Names:
      description: One page, in order.
      content:
        application/json:
          schema:
            type: object
            required: [names, next]
            additionalProperties: false
            properties:
              names: {type: array, items: {type: string}}
              next: {$ref: "#/components/schemas/Next"}
              warnings: {$ref: "#/components/schemas/Warnings"}
    Refused:
      description: The request was unusable; or, with counts, points were refused and the others stored.
      headers:
        X-Tidegate-Corrected: {$ref: "#/components/headers/Corrected"}
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Error"
            if: {required: [rejected]}
            then: {$ref: "#/components/schemas/Receipt"}
            unevaluatedProperties: false
    Unavailable:
      description: A temporary failure, or a quota. Send the request again.
      headers:
        Retry-After: {required: true, schema: {type: integer}}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error", unevaluatedProperties: false}
    Error:
      description: A bad request, a missing or wrong token, a limit, or a damaged key.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error", unevaluatedProperties: false}

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error: {type: string, description: Names the cause.}
    Receipt:
      type: object
      required: [accepted, corrected, rejected, errors]
      properties:
        accepted: {type: integer}
        corrected: {type: integer}
        rejected: {type: integer}
        dropped: {type: integer, description: Points that the relabelling rules dropped. It is absent if there were none.}
        errors: {type: array, items: {type: string}, description: The first few causes.}
    Warnings:
      type: array
      minItems: 1
      items: {type: string}
      description: Why the answer may not be whole, in sentences. A whole answer has no such member.
    Next:
      type: [string, "null"]
      description: The cursor of the next page, if there is one.
    Value:
      description: A float always has a point or an exponent, and an integer never.
      anyOf:
        - type: [number, boolean, string]
        - type: object
          required: [float]
          additionalProperties: false
          properties:
            float: {type: string, enum: [NaN, +Inf, -Inf, stale]}
        - type: object
          required: [histogram]
          additionalProperties: false
          properties:
            histogram:
              type: object
              description: A native histogram. docs/read/histograms.md describes its members.
              required: [schema, count, sum]
    Series:
      type: object
      required: [metric, labels]
      properties:
        metric: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
    Point:
      type: object
      required: [timestamp, fields]
      additionalProperties: false
      properties:
        timestamp: {type: integer, format: int64, description: Milliseconds since the epoch.}
        nanos: {type: integer, minimum: 1, maximum: 999999}
        fields: {type: object, additionalProperties: {$ref: "#/components/schemas/Value"}}
    Samples:
      type: array
      items: {$ref: "#/components/schemas/Sample"}
    Sample:
      type: object
      additionalProperties: false
      allOf:
        - anyOf: [{required: [metric]}, {required: [name]}]
        - anyOf: [{required: [value]}, {required: [fields]}]
      properties:
        metric: {type: string}
        name: {type: string, description: The same as metric.}
        labels: {$ref: "#/components/schemas/SentLabels"}
        tags: {$ref: "#/components/schemas/SentLabels", description: The same as labels.}
        host: {type: string, description: The label named host.}
        timestamp: {type: [number, string], description: Unix time or RFC 3339. By default the server's time.}
        value: {$ref: "#/components/schemas/Value", description: The field named value.}
        fields: {type: object, additionalProperties: {$ref: "#/components/schemas/Value"}}
    SentLabels:
      type: object
      additionalProperties: {type: [string, number, boolean]}
    SentEvent:
      type: object
      required: [text]
      additionalProperties: false
      properties:
        text: {type: string, minLength: 1}
        kind: {type: string, not: {const: audit}}
        labels: {$ref: "#/components/schemas/SentLabels"}
        tags: {$ref: "#/components/schemas/SentLabels", description: The same as labels.}
        timestamp: {type: [number, string], description: Unix time or RFC 3339. By default the server's time.}
        nanos: {type: integer, minimum: 0, maximum: 999999, description: It is added to timestamp.}
    Event:
      type: object
      required: [timestamp, kind, text, labels]
      additionalProperties: false
      properties:
        timestamp: {type: integer, format: int64, description: Milliseconds since the epoch.}
        nanos: {type: integer, minimum: 1, maximum: 999999}
        kind: {type: string, description: Empty if none was sent.}
        text: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
    EventReceipt:
      type: object
      required: [accepted, rejected, errors]
      properties:
        accepted: {type: integer, description: It includes events that were stored already.}
        rejected: {type: integer}
        errors: {type: array, items: {type: string}, description: The first few causes.}
    Status:
      type: object
      required: [time, points_accepted, queue_points, spool_bytes, redis, signed_in_as, skewed]
      additionalProperties: false
      properties:
        time: {type: integer, format: int64, description: "The daemon's clock, in milliseconds."}
        points_accepted: {type: integer, format: int64, description: Since it started.}
        queue_points: {type: integer}
        spool_bytes: {type: integer, format: int64}
        redis:
          type: object
          required: [up, memory_used_bytes, memory_max_bytes]
          additionalProperties: false
          properties:
            up: {type: boolean}
            memory_used_bytes: {type: integer, format: int64, description: "Over all primaries, or 0 if unknown."}
            memory_max_bytes: {type: integer, format: int64, description: 0 for no limit.}
        signed_in_as: {type: [string, "null"], description: "If the request came with a session, the name of its token."}
        skewed:
          type: array
          maxItems: 100
          description: Series that sent a time outside the clock's bounds in the last ten minutes.
          items:
            $ref: "#/components/schemas/Series"
            required: [offset_seconds]
            unevaluatedProperties: false
            properties:
              offset_seconds: {type: integer, format: int64, description: Above 0 for a clock that is ahead.}
