openapi: 3.1.0
info:
  title: Petasos
  version: ""
  description: >-
    Starts runs of workflows, follows them, and records people's decisions. Later versions add
    fields, statuses and events, which clients must accept.
security: [{token: []}, {}]
paths:
  /v1/runs:
    post:
      operationId: createRun
      summary: Start a run. It is on the disk before the answer is sent.
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}, {$ref: "#/components/parameters/Wait"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewRun"}}}
      responses:
        "200": {$ref: "#/components/responses/Run", description: It stopped within `wait`.}
        "202": {$ref: "#/components/responses/Run"}
        "400": {$ref: "#/components/responses/Error", description: The body or an input is wrong.}
        "404": {$ref: "#/components/responses/Error", description: No such workflow is served.}
        "409": {$ref: "#/components/responses/Error", description: The key belongs to another request.}
        "413": {$ref: "#/components/responses/Error", description: The body is over 16 MiB.}
        "429": {$ref: "#/components/responses/Error", description: The queue is full.}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: listRuns
      summary: The runs of this home, without the rows of batches. Filters apply before `limit`.
      parameters:
        - {name: status, in: query, schema: {type: string, examples: ["failed,exhausted"]}, description: "One status, or several with commas."}
        - {name: workflow, in: query, schema: {type: string}}
        - {name: session, in: query, schema: {type: string}}
        - {name: since, in: query, schema: {type: string, examples: [7d]}, description: Only those that started in this time.}
        - {name: search, in: query, schema: {type: string}, description: "A piece of the id, session, inputs or output, in either case."}
        - {name: sort, in: query, schema: {enum: [newest, cost], default: newest}}
        - {$ref: "#/components/parameters/Offset"}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: after, in: query, description: "The last run of the page before, with `sort=newest`. Unlike `offset`, new runs do not shift it.", schema: {type: string}}
      responses:
        "200":
          description: One page.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Run"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: getRun
      summary: Where a run stands.
      parameters: [{$ref: "#/components/parameters/Wait"}]
      responses:
        "200": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{id}/resume:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: resumeRun
      summary: Go on with a run that failed, ran out of budget or was interrupted. It repeats no completed work.
      parameters: [{$ref: "#/components/parameters/Wait"}]
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {budget: {$ref: "#/components/schemas/Budget"}}}
      responses:
        "200": {$ref: "#/components/responses/Run", description: "It had completed, or has stopped again."}
        "202": {$ref: "#/components/responses/Run", description: It is running.}
        "400": {$ref: "#/components/responses/Error", description: "The budget is wrong, or passes the server's `--max-…`."}
        "409": {$ref: "#/components/responses/Error", description: "It was cancelled, is a batch's row or of a workflow that is not served, needs a larger budget, or was given one while it runs."}
        "429": {$ref: "#/components/responses/Error", description: The queue is full.}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{id}/cancel:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: cancelRun
      summary: End a run for good, or only one of its subagents.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                agent: {type: string, description: "A subagent's path. Its parent is told `cancelled`, and goes on."}
      responses:
        "200": {$ref: "#/components/responses/Run"}
        "409": {$ref: "#/components/responses/Error", description: "It has already completed, or no such subagent is under way."}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{id}/tell:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: tellAgent
      summary: Add a person's message to a conversation, which reads it once, before its next request.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [text]
              additionalProperties: false
              properties:
                text: {type: string, minLength: 1, maxLength: 16000}
                agent: {type: string, description: "A conversation's path. By default, the run's outermost ones."}
      responses:
        "200":
          description: The paths of the conversations that have it.
          content:
            application/json:
              schema: {type: object, required: [agents], properties: {agents: {type: array, items: {type: string}}}}
        "409": {$ref: "#/components/responses/Error", description: The conversation is unknown or has ended.}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{id}/events:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: followRun
      summary: A run's events from its start. The stream stays open while the run waits.
      parameters: [{name: Last-Event-ID, in: header, schema: {type: integer, minimum: 0}}]
      responses:
        "200":
          description: Server-sent events, each with an `Event` as its data.
          content: {text/event-stream: {schema: {type: string}}}
        "204": {description: "The run has finished, and nothing follows that event."}
        default: {$ref: "#/components/responses/Error"}
  /v1/pending:
    get:
      operationId: listPending
      summary: The decisions, signals and times that runs wait for, oldest first.
      parameters: [{$ref: "#/components/parameters/Limit"}, {$ref: "#/components/parameters/Offset"}]
      responses:
        "200": {$ref: "#/components/responses/PendingList"}
        default: {$ref: "#/components/responses/Error"}
  /v1/pending/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: decide
      summary: Record a decision. The same one again is no error.
      security: [{approverToken: []}, {token: []}, {}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Decision"}}}
      responses:
        "200": {$ref: "#/components/responses/PendingList", description: What it settles.}
        "400": {$ref: "#/components/responses/Error", description: The decision or the answer does not fit.}
        "409": {$ref: "#/components/responses/Error", description: "It was decided otherwise, or its deadline has passed."}
        default: {$ref: "#/components/responses/Error"}
  /v1/hooks/{workflow}/{trigger}:
    parameters:
      - {name: workflow, in: path, required: true, schema: {type: string}}
      - {name: trigger, in: path, required: true, schema: {type: string}}
    post:
      operationId: deliverWebhook
      summary: Start the run of a webhook's delivery. Its signature stands in for the token.
      security: []
      parameters:
        - {name: X-Hub-Signature-256, in: header, description: "For `verify: github`.", schema: {type: string}}
        - {name: X-GitHub-Delivery, in: header, description: The same id again is the same run., schema: {type: string}}
        - {name: webhook-signature, in: header, description: "For `verify: standard`.", schema: {type: string}}
        - {name: webhook-timestamp, in: header, description: "Seconds since 1970, within five minutes of now.", schema: {type: integer}}
        - {name: webhook-id, in: header, description: The same id again is the same run., schema: {type: string}}
      requestBody:
        required: true
        content: {application/json: {schema: {}}}
      responses:
        "202": {$ref: "#/components/responses/Run"}
        "204": {description: "The trigger's `if` is false, or it is GitHub's `ping`."}
        "400": {$ref: "#/components/responses/Error", description: "The body is not JSON, or does not give the run's inputs."}
        "401": {$ref: "#/components/responses/Error", description: The signature or the timestamp is bad.}
        "404": {$ref: "#/components/responses/Error", description: No such webhook is served.}
        "409": {$ref: "#/components/responses/Error", description: This delivery's run has been pruned.}
        "429": {$ref: "#/components/responses/Error", description: The queue is full.}
        default: {$ref: "#/components/responses/Error"}
  /v1/signals:
    post:
      operationId: sendSignal
      summary: Send a signal to every run that waits for its name, now or later. The same one again is no error.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Signal"}}}
      responses:
        "200": {$ref: "#/components/responses/PendingList", description: The waits that it reaches now.}
        "409": {$ref: "#/components/responses/Error", description: It was already sent with other data.}
        default: {$ref: "#/components/responses/Error"}
  /v1/batches:
    get:
      operationId: listBatches
      summary: The batches of this home, newest first.
      parameters:
        - {name: search, in: query, description: In the output's path and the workflow's name., schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: offset, in: query, schema: {type: integer, minimum: 0, default: 0}}
      responses:
        "200":
          description: One page.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Batch"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/batches/{id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: getBatch
      summary: Where a batch stands now, while it runs and after a kill too.
      responses:
        "200":
          description: The batch.
          content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/batches/{id}/rows:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: listRows
      summary: A batch's rows as they stand now.
      parameters:
        - {name: status, in: query, schema: {enum: [pending, running, waiting, completed, failed]}}
        - {name: search, in: query, description: "In the key, the output and the error, or a row's number.", schema: {type: string}}
        - {name: like, in: query, description: Only the rows of the cause in `failures` that has this `error`., schema: {type: string}}
        - name: sort
          in: query
          description: By number, or the dearest, the slowest or the lowest by the first score first.
          schema: {enum: [row, cost, time, score], default: row}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: offset, in: query, schema: {type: integer, minimum: 0, default: 0}}
      responses:
        "200":
          description: One page.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Row"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/usage:
    get:
      operationId: sumUsage
      summary: What the home's runs have spent, with running and pruned ones and the rows of batches.
      parameters:
        - {name: since, in: query, schema: {type: string, examples: [7d]}, description: Count only what was spent in this time.}
        - {name: by, in: query, schema: {type: string, examples: ["workflow,model"]}, description: "Any of `workflow`, `model`, `agent`, `day` and `budget`, with commas."}
        - {$ref: "#/components/parameters/Limit"}
        - {$ref: "#/components/parameters/Offset"}
      responses:
        "200":
          description: An entry for each value of the keys in `by`, which it has beside its usage. Without `by` there is one.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Usage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/chat/completions:
    post:
      operationId: createChatCompletion
      summary: One turn of an agent or a `chat` workflow, in OpenAI's protocol.
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ChatRequest"}}}
      responses:
        "200":
          description: OpenAI's completion, or its chunks.
          headers:
            x-petasos-run-id: {schema: {type: string}}
            x-petasos-ignored:
              description: Which of `tools`, `max_tokens` and `max_completion_tokens` were sent, and had no effect.
              schema: {type: string}
          content:
            application/json: {schema: {type: object, required: [id, object, model, choices, usage]}}
            text/event-stream: {schema: {type: string}}
        "409": {$ref: "#/components/responses/Error", description: "The run waits for a person or a signal, or was cancelled."}
        "502": {$ref: "#/components/responses/Error", description: The run failed.}
        default: {$ref: "#/components/responses/Error"}
  /v1/models:
    get:
      operationId: listModels
      summary: Every agent, as `WORKFLOW/AGENT`, and every `chat` workflow.
      parameters: [{$ref: "#/components/parameters/Limit"}, {$ref: "#/components/parameters/Offset"}]
      responses:
        "200":
          description: OpenAI's list of models.
          content:
            application/json:
              schema:
                type: object
                required: [object, data]
                properties:
                  object: {const: list}
                  data: {type: array, items: {type: object, required: [id], properties: {id: {type: string}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/models/{id}:
    get:
      operationId: getModel
      summary: One of those. The slash in its id may be escaped or not.
      parameters: [{$ref: "#/components/parameters/Id"}]
      responses:
        "200":
          description: OpenAI's model.
          content:
            application/json: {schema: {type: object, required: [id, object], properties: {id: {type: string}}}}
        default: {$ref: "#/components/responses/Error"}
  /healthz:
    get:
      operationId: getHealth
      summary: Whether the server is up, and how many runs it holds.
      security: []
      responses:
        "200":
          description: It is up.
          content:
            application/json:
              schema:
                type: object
                required: [status, working, queued]
                properties: {status: {const: ok}, working: {type: integer}, queued: {type: integer}}
  /metrics:
    get:
      operationId: getMetrics
      summary: Metrics for Prometheus.
      security: []
      responses:
        "200": {description: The text format., content: {text/plain: {schema: {type: string}}}}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "`PETASOS_TOKEN`, if the server has one."}
    approverToken: {type: http, scheme: bearer, description: "`PETASOS_APPROVER_TOKEN`, if the server has one."}
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: string}}
    Limit: {name: limit, in: query, description: "The most entries to give. By default, all.", schema: {type: integer, minimum: 1}}
    Offset: {name: offset, in: query, description: How many entries to pass over first., schema: {type: integer, minimum: 0, default: 0}}
    Wait:
      name: wait
      in: query
      description: Answer as soon as the run is no longer `running`, or after this time.
      schema: {type: string, examples: [60s]}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: The same key again is the same run. Once that run is pruned, it gives 409.
      schema: {type: string, minLength: 1, maxLength: 1024}
  responses:
    Run:
      description: The run.
      content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}
    PendingList:
      description: What runs wait for.
      content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Pending"}}}}
    Error:
      description: A refusal.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
  schemas:
    NewRun:
      type: object
      required: [workflow]
      additionalProperties: false
      properties:
        workflow: {type: string}
        inputs: {type: object}
        session:
          type: string
          minLength: 1
          maxLength: 200
          description: Its runs go one at a time, and each prompt step continues its own history.
    Run:
      type: object
      required: [run_id, status, output, error, usage, steps, state, pending, workflow, session, inputs, queued, started_at, updated_at]
      properties:
        run_id: {type: string}
        status: {$ref: "#/components/schemas/Status"}
        output: {description: Any JSON value.}
        error: {type: [string, "null"]}
        usage: {$ref: "#/components/schemas/Usage"}
        steps:
          type: object
          additionalProperties:
            type: object
            required: [status, output, error]
            properties:
              status: {$ref: "#/components/schemas/Status"}
              output: {}
              error: {type: [string, "null"]}
              reused: {const: true, description: It was wholly copied from another run.}
        state:
          type: object
          additionalProperties: {type: object, required: [value, version], properties: {value: {}, version: {type: integer}}}
        pending: {type: array, items: {$ref: "#/components/schemas/Pending"}}
        workflow: {type: string}
        session: {type: [string, "null"]}
        inputs: {type: object}
        queued: {type: boolean, description: "It counts as running, and has yet to get its turn."}
        started_at: {type: integer, description: Milliseconds since 1970.}
        updated_at: {type: integer, description: Milliseconds since 1970.}
    Batch:
      type: object
      description: The summary that `petasos batch --json` prints, with a few more fields.
      required: [id, out, key, started_at, is_behind, has_pending, workflow, status, rows, completed, failed, waiting, running, pending, usage, failures, error, cap_usd, tools]
      properties:
        id: {type: string}
        out: {type: string, description: The path of its output.}
        key: {type: [string, "null"], description: The column that names its rows.}
        started_at: {type: integer, description: Milliseconds since 1970.}
        is_behind: {type: boolean, description: "Rows have moved on since it stopped, and its output lacks that until it is run again."}
        has_pending: {type: boolean, description: "Some row waits for a person, a time or a signal."}
        workflow: {type: string}
        status: {$ref: "#/components/schemas/Status"}
        rows: {type: integer}
        completed: {type: integer}
        failed: {type: integer, description: With the rows that were cancelled or ran out of their own budget.}
        waiting: {type: integer}
        running: {type: integer}
        pending: {type: integer}
        deferred: {type: integer, description: "How many rows have a request with a provider's batch API, if any has."}
        usage: {$ref: "#/components/schemas/Usage"}
        failures:
          type: array
          description: The commonest cause first. Its `error` is that of its first row.
          items:
            type: object
            required: [rows, first_row, error]
            properties: {rows: {type: integer}, first_row: {type: integer}, error: {type: string}}
        error: {type: [string, "null"], description: "What stopped it, if not its cap or a signal."}
        cap_usd: {type: [number, "null"]}
        tools:
          type: object
          description: The calls of each tool.
          additionalProperties:
            type: object
            required: [calls, failed]
            properties: {calls: {type: integer}, failed: {type: integer}}
        scores: {type: object, description: "Each score's `mean`, `low`, `high` and `rows`."}
        arms: {type: array, items: {type: object}, description: "With a canary, each workflow's counts."}
        projected: {$ref: "#/components/schemas/Usage", description: "With a limit, what all the rows would use."}
    Row:
      type: object
      description: Of a row that has not begun, only the number is known.
      required: [row, key, status, run_id, run_status, is_on_fleet, is_due, is_deferred, arm, output, error, scores, score_errors, usage, worked_ms]
      properties:
        row: {type: [integer, "null"], description: Counts from 1.}
        key: {type: [string, "null"]}
        status: {type: string, examples: [pending, running, waiting, completed, failed], description: As its batch counts it.}
        run_id: {type: [string, "null"], description: Null if it has not begun or could not be read.}
        run_status: {type: [string, "null"]}
        is_on_fleet: {type: boolean, description: Its run is not in this home.}
        is_due: {type: boolean, description: "What it waited for has come, and it goes on when its batch does."}
        is_deferred: {type: boolean, description: "It has a request with a provider's batch API, or on its way there."}
        arm: {type: [string, "null"], examples: [main, canary]}
        output: {description: Any JSON value.}
        error: {type: [string, "null"]}
        scores: {type: object, additionalProperties: {type: number}}
        score_errors: {type: object, additionalProperties: {type: string}, description: Why a score could not be worked out.}
        usage: {$ref: "#/components/schemas/Usage"}
        worked_ms: {type: integer}
    Budget:
      type: object
      description: Caps for the whole run, with what it has spent so far. One that is left out stays as it was.
      additionalProperties: false
      properties:
        iterations: {type: integer, minimum: 1}
        tokens: {type: integer, minimum: 1}
        cost_usd: {type: number, minimum: 0}
        time: {type: [string, number], examples: [10m], description: A number is seconds.}
        depth: {type: integer, minimum: 0}
        warn: {type: boolean}
    Status:
      type: string
      examples: [pending, running, waiting, interrupted, completed, skipped, exhausted, failed, cancelled]
    Usage:
      type: object
      required: [iterations, input_tokens, cached_tokens, output_tokens, cost_usd]
      properties:
        iterations: {type: integer}
        input_tokens: {type: integer, description: The cached ones included.}
        cached_tokens: {type: integer}
        output_tokens: {type: integer}
        cost_usd: {type: [number, "null"]}
        estimated_cost_usd: {type: number, description: The part of `cost_usd` that is a bound and not a count.}
    Pending:
      type: object
      required: [id, kind, summary, run_id, asked_at, due_at]
      properties:
        id: {type: string}
        kind: {type: string, examples: [approval, question, unknown_outcome, timer, signal]}
        summary: {type: string, description: "It may hold text that a model wrote. For a signal, it is the name. For an approval of a declared tool, the command or request follows the first line."}
        run_id: {type: string}
        schema: {type: object, description: "The JSON Schema of the answer, or of the signal's data."}
        workflow: {type: string}
        inputs: {type: object, description: "The run's. One of over 1,000 characters is shortened, to a string."}
        asked_at: {type: [integer, "null"], description: Milliseconds since 1970.}
        due_at: {type: [integer, "null"], description: "When the wait ends by itself, in milliseconds since 1970."}
        tool: {type: string, description: If it is about a call.}
        arguments: {description: Those of the call.}
    Signal:
      type: object
      required: [name]
      additionalProperties: false
      properties:
        name: {type: string, minLength: 1, maxLength: 1000}
        data: {description: "Any JSON value, of up to 256 KiB."}
    Decision:
      type: object
      required: [decision]
      additionalProperties: false
      properties:
        decision: {enum: [approve, reject, answer, done, not_done]}
        text: {type: string, description: "The reason for `reject`, the `answer`, or the result for `done`."}
    Event:
      type: object
      required: [type, at, path]
      properties:
        type: {type: string, examples: [run_started, replied, tool_called, tool_ended, asked, run_stopped]}
        at: {type: integer, description: Milliseconds since 1970.}
        path: {type: string, description: "Its place in the run's tree, with `/` between the levels."}
        seq: {type: integer, description: Its entry in the journal. A piece of a reply has none.}
    ChatRequest:
      type: object
      required: [model, messages]
      properties:
        model: {type: string, description: "`WORKFLOW/AGENT`, or a `chat` workflow's name."}
        messages:
          type: array
          minItems: 1
          items:
            type: object
            required: [role]
            properties:
              role: {enum: [system, developer, user, assistant, tool]}
              content: {type: [string, array, "null"]}
        stop: {type: [string, array, "null"], description: The answer ends before the first of these texts.}
        stream: {type: boolean}
        stream_options: {type: object, properties: {include_usage: {type: boolean}}}
        inputs: {type: object, description: "The workflow's inputs, for instructions and tools that use them."}
    Error:
      type: object
      required: [error]
      properties:
        error:
          type: object
          required: [message, type, code]
          properties: {message: {type: string}, type: {type: string}, code: {type: string}}
