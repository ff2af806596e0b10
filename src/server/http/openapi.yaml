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
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewRun"}}}
      responses:
        "202": {$ref: "#/components/responses/Run"}
        "400": {$ref: "#/components/responses/Error", description: The body or an input is wrong.}
        "404": {$ref: "#/components/responses/Error", description: No such workflow is served.}
        "409": {$ref: "#/components/responses/Error", description: The key belongs to another request.}
        "413": {$ref: "#/components/responses/Error", description: The body is over 16 MiB.}
        "429": {$ref: "#/components/responses/Error", description: The queue is full.}
        default: {$ref: "#/components/responses/Error"}
    get:
      operationId: listRuns
      summary: The runs of this home, newest first, without the rows of batches.
      parameters:
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: after, in: query, description: The last run of the page before., schema: {type: string}}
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
      responses:
        "200": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{id}/cancel:
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: cancelRun
      summary: End a run for good.
      responses:
        "200": {$ref: "#/components/responses/Run"}
        "409": {$ref: "#/components/responses/Error", description: It has already completed.}
        default: {$ref: "#/components/responses/Error"}
  /v1/runs/{id}/events:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: followRun
      summary: A run's events from its start. The stream stays open while the run waits for a person.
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
      summary: The decisions that runs wait for.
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
        "409": {$ref: "#/components/responses/Error", description: It was decided otherwise.}
        default: {$ref: "#/components/responses/Error"}
  /v1/chat/completions:
    post:
      operationId: createChatCompletion
      summary: One turn of an agent, in OpenAI's protocol.
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ChatRequest"}}}
      responses:
        "200":
          description: OpenAI's completion, or its chunks.
          headers: {x-petasos-run-id: {schema: {type: string}}}
          content:
            application/json: {schema: {type: object, required: [id, object, model, choices, usage]}}
            text/event-stream: {schema: {type: string}}
        "409": {$ref: "#/components/responses/Error", description: "The run waits for a person, or was cancelled."}
        "502": {$ref: "#/components/responses/Error", description: The run failed.}
        default: {$ref: "#/components/responses/Error"}
  /v1/models:
    get:
      operationId: listModels
      summary: Every agent, as `WORKFLOW/AGENT`.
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
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: The same key again is the same run, until that run is pruned.
      schema: {type: string, minLength: 1, maxLength: 1024}
  responses:
    Run:
      description: The run.
      content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}
    PendingList:
      description: Pending decisions.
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
      required: [run_id, status, output, error, usage, steps, state, pending, workflow, session, queued, started_at, updated_at]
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
            properties: {status: {$ref: "#/components/schemas/Status"}, output: {}, error: {type: [string, "null"]}}
        state:
          type: object
          additionalProperties: {type: object, required: [value, version], properties: {value: {}, version: {type: integer}}}
        pending: {type: array, items: {$ref: "#/components/schemas/Pending"}}
        workflow: {type: string}
        session: {type: [string, "null"]}
        queued: {type: boolean, description: "It counts as running, and has yet to get its turn."}
        started_at: {type: integer, description: Milliseconds since 1970.}
        updated_at: {type: integer, description: Milliseconds since 1970.}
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
    Pending:
      type: object
      required: [id, kind, summary, run_id]
      properties:
        id: {type: string}
        kind: {type: string, examples: [approval, question, unknown_outcome]}
        summary: {type: string, description: It holds text that a model wrote.}
        run_id: {type: string}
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
        model: {type: string, description: "`WORKFLOW/AGENT`"}
        messages:
          type: array
          minItems: 1
          items:
            type: object
            required: [role]
            properties:
              role: {enum: [system, developer, user, assistant]}
              content: {type: [string, array, "null"]}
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
