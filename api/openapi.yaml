openapi: 3.1.0
info:
  title: Cloche
  version: "1"
  license: {name: Apache-2.0, identifier: Apache-2.0}
  description: |
    MicroVMs over HTTP, on a Unix socket or with TLS.

    A request with a bearer token needs one of its operation's `x-scopes`. With `[]` the operation
    is for the operator, who sends no token and can use only the operator's socket.
    An operation with `security: []` is open to everybody.

    A body is JSON whatever its Content-Type, except for uploads. An empty body is `{}`, and a
    member that is null counts as absent. An unknown member or query parameter is a 400.
    Lengths of strings are in bytes. `GET /v1/info` gives the limits.
servers:
  - url: http://localhost
security: [{}, {token: []}]

paths:
  /v1/info:
    get:
      operationId: getInfo
      x-scopes: [any]
      summary: Describe the daemon
      responses:
        "200":
          description: The daemon
          content: {application/json: {schema: {$ref: "#/components/schemas/Info"}}}
        4XX: {$ref: "#/components/responses/Error"}

  /healthz:
    get:
      operationId: getHealth
      x-scopes: []
      security: []
      summary: Check that the daemon answers
      description: It needs no token on any listener, and is not recorded in the audit log.
      responses:
        "200":
          description: The daemon takes requests
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {type: string, const: ok}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /openapi.yaml:
    get:
      operationId: getSpecification
      x-scopes: [any]
      summary: Get this document
      responses:
        "200":
          description: This document
          content: {application/yaml: {}}
        4XX: {$ref: "#/components/responses/Error"}

  /v1/vms:
    post:
      operationId: createVm
      x-scopes: [vms]
      summary: Boot an image or restore a snapshot
      description: Answers once the VM takes tool calls. After a failure nothing is left.
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/CreateVm"}}}
      responses:
        "201": {$ref: "#/components/responses/Vm"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    get:
      operationId: listVms
      x-scopes: [vms, exec, files, snapshots]
      summary: List VMs, the oldest first
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of VMs
          content:
            application/json:
              schema:
                type: object
                required: [vms, next]
                properties:
                  vms: {type: array, items: {$ref: "#/components/schemas/Vm"}}
                  next: {$ref: "#/components/schemas/Next"}
                  unreachable_hosts: {$ref: "#/components/schemas/UnreachableHosts"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}:
    parameters:
      - $ref: "#/components/parameters/Vm"
    get:
      operationId: getVm
      x-scopes: [vms, exec, files, snapshots]
      summary: Describe a VM
      responses: &vm-responses
        "200": {$ref: "#/components/responses/Vm"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    patch:
      operationId: changeVm
      x-scopes: [vms]
      summary: Change a VM's labels, limits, rules, time to live or sizes
      description: The sizes can change only while it is stopped or has failed, and the disk can only grow.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                labels:
                  description: Merged into the present ones. A null value removes that label.
                  type: object
                  additionalProperties: {type: [string, "null"]}
                limits: {$ref: "#/components/schemas/Limits", description: "Merged into the present ones, at once."}
                rules: {$ref: "#/components/schemas/Rules", description: In place of the present ones.}
                ttl_s:
                  description: Counted from now. Null lets the VM live until it is destroyed.
                  type: [integer, "null"]
                  minimum: 1
                  maximum: 31622400
                idle_s: &idle
                  description: Suspend it once it has been idle for this long. Any tool call wakes it. Null for never.
                  type: [integer, "null"]
                  minimum: 1
                  maximum: 31622400
                on_expiry: &on-expiry
                  description: What is done when its time is up. Unless it is deleted, it then has no expiry.
                  type: string
                  enum: [delete, suspend, suspend_until_resumed, stop]
                resume_ttl_s: &resume-ttl
                  description: Its `ttl_s` whenever it resumes without an expiry, except from being idle.
                  type: [integer, "null"]
                  minimum: 1
                  maximum: 31622400
                vcpus: {type: integer, minimum: 1, maximum: 32}
                memory_mib: {type: integer, minimum: 64, maximum: 65536}
                disk_mib: {type: integer, minimum: 1, maximum: 1048576}
      responses: *vm-responses
    delete:
      operationId: destroyVm
      x-scopes: [vms]
      summary: Destroy a VM in any state
      description: Its snapshots and volumes stay. One that can write a volume is stopped first.
      responses: &no-content
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/pause:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: pauseVm
      x-scopes: [vms]
      summary: Stop a VM's processors
      description: Idempotent. Calls in progress wait; new ones are a 409.
      responses: *vm-responses

  /v1/vms/{vm}/resume:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: resumeVm
      x-scopes: [vms]
      summary: Let a paused or suspended VM run
      description: Idempotent.
      responses: *vm-responses

  /v1/vms/{vm}/suspend:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: suspendVm
      x-scopes: [vms]
      summary: Save a VM durably, and give back its process and memory
      description: >
        Idempotent. A resume or the next tool call brings it back. Calls in progress end with
        `vm_suspended`, and their commands go on as background processes.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                until_resumed:
                  description: Tool calls do not wake it, but answer 409 `vm_paused`. Also for one that is suspended.
                  type: boolean
                  default: false
      responses: *vm-responses

  /v1/vms/{vm}/stop:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: stopVm
      x-scopes: [vms]
      summary: Shut a VM down, and keep its disk
      description: Idempotent. A paused or suspended VM runs again in order to shut down, unless it is forced.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                force: &force
                  description: Do not ask the guest. It loses what it has not written to its disks.
                  type: boolean
                  default: false
                timeout_ms: &stop-timeout
                  description: How long its processes have to end after SIGTERM.
                  type: integer
                  minimum: 0
                  maximum: 3600000
                  default: 10000
      responses: *vm-responses

  /v1/vms/{vm}/start:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: startVm
      x-scopes: [vms]
      summary: Boot a stopped or failed VM from its disk
      description: Idempotent. A paused or suspended VM is resumed.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                boot_timeout_ms: &boot-timeout {type: integer, minimum: 1, maximum: 3600000, default: 60000}
      responses: *vm-responses

  /v1/vms/{vm}/reboot:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: rebootVm
      x-scopes: [vms]
      summary: Stop a VM and start it again
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                force: *force
                timeout_ms: *stop-timeout
                boot_timeout_ms: *boot-timeout
      responses: *vm-responses

  /v1/vms/{vm}/commit:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: commitVm
      x-scopes: [images]
      summary: Make an image of a VM's root disk
      description: >
        A token needs the scope `vms` too. The image has the configuration of the VM's image, with the
        VM's `env` added.
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [name]
              properties:
                name: {type: string, minLength: 1, maxLength: 255, description: It replaces any image of that name.}
      responses:
        "201": {$ref: "#/components/responses/Image"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/console:
    parameters:
      - $ref: "#/components/parameters/Vm"
    get:
      operationId: getConsole
      x-scopes: [vms, exec]
      summary: Get the end of the serial log, also of a VM that has ended
      responses:
        "200":
          description: What the guest wrote, unfiltered
          content: {text/plain: {}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/stats:
    parameters:
      - $ref: "#/components/parameters/Vm"
    get:
      operationId: getStats
      x-scopes: [vms, exec, files, snapshots]
      summary: Tell what the guest uses, as it sees that
      description: It does not count as activity, and a suspended VM is a 409.
      responses:
        "200":
          description: The figures
          content: {application/json: {schema: {$ref: "#/components/schemas/Stats"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/exec:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: exec
      x-scopes: [exec]
      summary: Run a command to its end
      description: |
        A command that ran is a 200 whatever its exit code; one that could not start is a 422.
        The answer comes when the first process exits, and its children live on. If the client
        hangs up before that, they are all killed, unless `detach` is set.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Exec"}}}
      responses:
        "200":
          description: The result, or if the client accepts NDJSON one event on each line
          content:
            application/json: {schema: {$ref: "#/components/schemas/ExecResult"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/shells:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: openShell
      x-scopes: [exec]
      summary: Open a shell whose directory, variables and functions last from exec to exec
      description: It is a background process. Give its `id` as an exec's `shell`, and delete it as any process.
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/OpenShell"}}}
      responses:
        "201": {$ref: "#/components/responses/Process"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/processes:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: startProcess
      x-scopes: [exec]
      summary: Start a command in the background
      description: It outlives the client and the daemon, and goes on in every copy of the VM.
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/StartProcess"}}}
      responses:
        "201": {$ref: "#/components/responses/Process"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    get:
      operationId: listProcesses
      x-scopes: [exec]
      summary: List background processes, running and lately finished, the oldest first
      responses:
        "200":
          description: All of them
          content:
            application/json:
              schema:
                type: object
                required: [processes]
                properties:
                  processes: {type: array, items: {$ref: "#/components/schemas/Process"}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/processes/{id}:
    parameters: &process-path
      - $ref: "#/components/parameters/Vm"
      - $ref: "#/components/parameters/Process"
    get:
      operationId: getProcess
      x-scopes: [exec]
      summary: Describe a process, or wait for its end
      parameters:
        - name: wait_ms
          in: query
          description: Answer when the process has exited, or after this long.
          schema: &wait {type: integer, minimum: 0, maximum: 31622400000, default: 0}
      responses:
        "200": {$ref: "#/components/responses/Process"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteProcess
      x-scopes: [exec]
      summary: Kill a process with all its descendants, and forget it
      responses: *no-content

  /v1/vms/{vm}/processes/{id}/output:
    parameters: *process-path
    get:
      operationId: readOutput
      x-scopes: [exec]
      summary: Read a background process's output
      description: The guest keeps the latest mebibyte of both streams together, under one offset.
      parameters:
        - $ref: "#/components/parameters/Offset"
        - name: wait_ms
          in: query
          description: If there is nothing at `offset` and the process runs, wait up to this long.
          schema: *wait
        - {name: encoding, in: query, schema: {$ref: "#/components/schemas/Encoding"}}
      responses:
        "200":
          description: What there is, or if the client accepts NDJSON events until the exit
          content:
            application/json: {schema: {$ref: "#/components/schemas/Output"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/processes/{id}/stdin:
    parameters: *process-path
    post:
      operationId: writeStdin
      x-scopes: [exec]
      summary: Write to a process's standard input, and perhaps close it
      description: Answers once all of `data` is in the process's pipe or terminal.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                data: {type: string}
                encoding: {$ref: "#/components/schemas/Encoding"}
                close: {type: boolean, default: false, description: "On a terminal, types Ctrl-D."}
      responses:
        "200":
          description: How much was written
          content:
            application/json:
              schema: {type: object, required: [bytes], properties: {bytes: {type: integer}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    put:
      operationId: streamStdin
      x-scopes: [exec]
      summary: Pass the body on to a process's standard input, as it comes
      description: The client may take any time between two pieces.
      parameters:
        - {name: close, in: query, description: "At the body's end. On a terminal, types Ctrl-D.", schema: {type: boolean, default: false}}
      requestBody:
        content: {application/octet-stream: {}}
      responses: *no-content

  /v1/vms/{vm}/processes/{id}/signal:
    parameters: *process-path
    post:
      operationId: signalProcess
      x-scopes: [exec]
      summary: Signal a process's group; KILL reaches every descendant
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                signal:
                  description: A number, or a name with or without "SIG".
                  type: [string, integer]
                  minimum: 1
                  maximum: 64
                  default: TERM
      responses:
        "200":
          description: The signal's number
          content:
            application/json:
              schema: {type: object, required: [signal], properties: {signal: {type: integer}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/processes/{id}/resize:
    parameters: *process-path
    post:
      operationId: resizeTerminal
      x-scopes: [exec]
      summary: Set the size of a process's terminal
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/TerminalSize"}}}
      responses:
        "200":
          description: The new size
          content: {application/json: {schema: {$ref: "#/components/schemas/TerminalSize"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/processes/{id}/attach:
    parameters: *process-path
    post:
      operationId: attach
      x-scopes: [exec]
      summary: Join the connection to a background process's input and output
      description: |
        Both output streams come as they are, from `offset`, until the process exits. Hanging up
        leaves the process running and its input open.
      parameters:
        - $ref: "#/components/parameters/Upgrade"
        - $ref: "#/components/parameters/Offset"
      responses: &upgraded
        "101": {description: The connection now carries plain bytes in both directions}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/ports/{port}:
    parameters:
      - $ref: "#/components/parameters/Vm"
      - name: port
        in: path
        required: true
        description: "`docker` is the socket of the VM's Docker engine."
        schema: {oneOf: [{type: integer, minimum: 1, maximum: 65535}, {const: docker}]}
    post:
      operationId: connectPort
      x-scopes: [exec]
      summary: Join the connection to a TCP port on the guest's loopback
      description: |
        It needs no network in the guest. A half-close is passed on.

        In the place of a token it takes `Authorization: Share KEY` or `Authorization: Share public`,
        if the path has the VM's id. The 101 then has the share's `host` in the header `Cloche-Host`.
      parameters:
        - $ref: "#/components/parameters/Service"
        - $ref: "#/components/parameters/Upgrade"
      responses: *upgraded

  /v1/vms/{vm}/files:
    parameters: &file-parameters
      - $ref: "#/components/parameters/Vm"
      - $ref: "#/components/parameters/Path"
      - $ref: "#/components/parameters/User"
      - $ref: "#/components/parameters/Sudo"
      - $ref: "#/components/parameters/Service"
    put:
      operationId: writeFile
      x-scopes: [files]
      summary: Write a file of any size
      description: |
        Makes the parent directories and follows symbolic links. It works as `cat > FILE` does, so an
        existing file keeps its links and attributes. A failed upload leaves the old file. The body
        is the file itself, not a form.
      parameters:
        - name: mode
          in: query
          description: In octal. By default the old file's, or 0644.
          schema: &mode {type: string, pattern: "^0*[0-7]{1,4}$", maxLength: 16}
        - $ref: "#/components/parameters/Owner"
      requestBody:
        content: {application/octet-stream: {}}
      responses: *no-content
    patch:
      operationId: writeInPlace
      x-scopes: [files]
      summary: Write into a regular file in place
      description: It works as open(2) and pwrite(2) do. It makes no parents, and a failed upload stays in part.
      parameters:
        - $ref: "#/components/parameters/Offset"
        - {name: append, in: query, description: "Write at the end.", schema: {type: boolean, default: false}}
        - {name: create, in: query, description: "Make the file if it is missing.", schema: {type: boolean, default: false}}
        - {name: exclusive, in: query, description: "Make the file, and fail if the name is taken.", schema: {type: boolean, default: false}}
        - {name: truncate, in: query, description: "Empty the file first.", schema: {type: boolean, default: false}}
        - {name: mode, in: query, description: "Of a new file, in octal, before the umask of 022.", schema: *mode}
      requestBody:
        content: {application/octet-stream: {}}
      responses: *no-content
    get:
      operationId: readFile
      x-scopes: [files]
      summary: Read a regular file
      parameters: &read-parameters
        - $ref: "#/components/parameters/Offset"
        - {name: length, in: query, description: At most this much., schema: {type: integer, minimum: 0}}
      responses: &read-responses
        "200":
          description: Its bytes, chunked. After a failure the last chunk is missing.
          content: {application/octet-stream: {}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteFile
      x-scopes: [files]
      summary: Remove a file, a link or a directory
      parameters: &delete-parameters
        - name: recursive
          in: query
          description: With all that is below it on the same file system.
          schema: {type: boolean, default: false}
      responses: *no-content

  /v1/vms/{vm}/stat:
    parameters: *file-parameters
    get:
      operationId: stat
      x-scopes: [files]
      summary: Describe a file
      parameters: &stat-parameters
        - name: follow
          in: query
          description: Describe what a symbolic link leads to.
          schema: {type: boolean, default: false}
      responses: &stat-responses
        "200":
          description: The file
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    patch:
      operationId: changeEntry
      x-scopes: [files]
      summary: Change a file's mode, owner, size, time or attributes
      parameters: &change-parameters
        - {name: follow, in: query, description: "Change what a symbolic link leads to.", schema: {type: boolean, default: false}}
      requestBody: &entry-changes
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                mode: *mode
                owner: {$ref: "#/components/schemas/User"}
                size: {type: integer, minimum: 0}
                modified_at: {type: string, format: date-time, maxLength: 64}
                xattrs:
                  description: Merged into the present ones. A null value removes that attribute.
                  type: object
                  propertyNames: {pattern: "^user[.][^=]+$"}
                  additionalProperties: {type: [string, "null"]}
      responses:
        "200":
          description: The file as it is now
          content: {application/json: {schema: {$ref: "#/components/schemas/Entry"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/dir:
    parameters: *file-parameters
    get:
      operationId: listDirectory
      x-scopes: [files]
      summary: List a directory, by name
      parameters: &listing-parameters
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
      responses: &listing-responses
        "200":
          description: A page of entries
          content:
            application/json:
              schema:
                type: object
                required: [entries, next, path]
                properties:
                  path: {type: string, description: "Absolute, with no link followed."}
                  path_base64: {type: string, description: "Its exact bytes. Only there if they are not UTF-8."}
                  entries: {type: array, items: {$ref: "#/components/schemas/Entry"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    post:
      operationId: makeDirectory
      x-scopes: [files]
      summary: Make a directory
      description: If the name is taken, the answer is 409 `file_exists`.
      parameters: &directory-parameters
        - {name: mode, in: query, description: "In octal. By default 0755.", schema: *mode}
        - &parents {name: parents, in: query, description: Make those that are missing., schema: {type: boolean, default: false}}
      responses: *no-content

  /v1/vms/{vm}/rename:
    parameters: *file-parameters
    post:
      operationId: renameFile
      x-scopes: [files]
      summary: Rename a file, a link or a directory, within one file system
      parameters:
        - {name: to, in: query, required: true, description: Its new path., schema: {$ref: "#/components/schemas/Path"}}
        - *parents
        - {name: replace, in: query, description: "If false, a name that is taken is a 409.", schema: {type: boolean, default: true}}
      responses: *no-content

  /v1/vms/{vm}/links:
    parameters: *file-parameters
    post:
      operationId: makeLink
      x-scopes: [files]
      summary: Make `path` a link
      parameters:
        - name: target
          in: query
          required: true
          description: A symbolic link holds it as it is written. For a hard link it is read as `path` is.
          schema: {$ref: "#/components/schemas/Path"}
        - {name: hard, in: query, schema: {type: boolean, default: false}}
      responses: *no-content

  /v1/vms/{vm}/watches:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: watch
      x-scopes: [files]
      summary: Begin to collect the changes in a directory
      description: The watch lives in the guest. Only its creator finds it.
      parameters:
        - $ref: "#/components/parameters/Path"
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/Sudo"
        - {name: recursive, in: query, description: "With all directories below it, also later ones.", schema: {type: boolean, default: false}}
      responses:
        "201":
          description: The watch
          content: {application/json: {schema: {$ref: "#/components/schemas/Watch"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/watches/{id}:
    parameters: &watch-path
      - $ref: "#/components/parameters/Vm"
      - {name: id, in: path, required: true, schema: {type: string}}
    delete:
      operationId: unwatch
      x-scopes: [files]
      summary: End a watch
      responses: *no-content

  /v1/vms/{vm}/watches/{id}/events:
    parameters: *watch-path
    post:
      operationId: takeChanges
      x-scopes: [files]
      summary: Take the changes that a watch has collected
      parameters:
        - {name: wait_ms, in: query, description: "If there is none, wait up to this long.", schema: *wait}
      responses:
        "200":
          description: The changes, the oldest first
          content: {application/json: {schema: {$ref: "#/components/schemas/Changes"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/archive:
    parameters: *file-parameters
    put:
      operationId: writeArchive
      x-scopes: [files]
      summary: Unpack a tar into a directory, which is made if it is missing
      description: |
        The tar may be compressed with gzip, zstd, xz or bzip2. No entry can leave the directory. Files
        are replaced; directories that exist keep their mode and owner. All of the tar is unpacked, or
        none of it. One that is damaged or cut short is 400 `invalid_archive`.
      parameters:
        - $ref: "#/components/parameters/Owner"
        - name: keep_owners
          in: query
          description: Give each entry the numeric owner that the tar records.
          schema: {type: boolean, default: false}
      requestBody:
        required: true
        content: {application/x-tar: {}}
      responses: *no-content
    get:
      operationId: readArchive
      x-scopes: [files]
      summary: Get a tree as a tar
      description: |
        A directory is the entry "./", and the rest is named relative to it. A file is one entry
        with its own name. Sockets are left out. Mounts below the path are included, but not the kernel's.
      responses:
        "200":
          description: The tar, chunked. After a failure the last chunk is missing.
          content: {application/x-tar: {}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/tokens:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: narrowToken
      x-scopes: [exec, files]
      summary: Make a narrow token, which acts as the caller for this VM alone
      description: It is stored nowhere, and ends with the caller's token. It cannot make tokens or shares.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                scopes:
                  description: By default, whichever of the two the caller has.
                  type: array
                  minItems: 1
                  items: {type: string, enum: [exec, files]}
                ttl_s:
                  description: Without it, the same caller gets the same text each time.
                  type: integer
                  minimum: 1
                  maximum: 31622400
      responses: &narrow-responses
        "201":
          description: The token
          content:
            application/json:
              schema: {type: object, required: [token], properties: {token: {type: string}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/shares:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: sharePorts
      x-scopes: [exec]
      summary: Open ports to whoever has a key, or to everybody
      description: Give `port` or `ports`. Each connection acts as the caller. See docs/sharing.md.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                port: &port {type: integer, minimum: 1, maximum: 65535}
                ports: &port-ranges
                  description: Ranges, each as its first and its last port.
                  type: array
                  minItems: 1
                  maxItems: 64
                  items: {type: array, minItems: 2, maxItems: 2, items: *port}
                public: {type: boolean, default: false, description: It needs no key.}
                ttl_s: {type: integer, minimum: 1, maximum: 31622400}
                host:
                  description: For the Host header that the guest gets. `${PORT}` stands for the port.
                  type: string
                  minLength: 1
                  maxLength: 255
      responses:
        "201":
          description: The share
          content: {application/json: {schema: {$ref: "#/components/schemas/Share"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    get:
      operationId: listShares
      x-scopes: [exec]
      summary: List the caller's shares of a VM, the oldest first
      description: The operator gets everybody's.
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of shares
          content:
            application/json:
              schema:
                type: object
                required: [shares, next]
                properties:
                  shares: {type: array, items: {$ref: "#/components/schemas/Share"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/shares/{id}:
    parameters:
      - $ref: "#/components/parameters/Vm"
      - {name: id, in: path, required: true, schema: {type: string}}
    delete:
      operationId: revokeShare
      x-scopes: [exec]
      summary: End a share, and cut its connections
      responses: *no-content

  /v1/front:
    post:
      operationId: becomeFront
      x-scopes: []
      security: []
      summary: Make this connection need a token for every later request
      description: |
        That holds on the operator's socket too. If the caller is the operator or has a token, the
        connection may then idle for any time, and stays open after a 401.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                url:
                  description: The operator's becomes the base of the shares' URLs. It has a name, and no path.
                  type: string
                  minLength: 1
                  maxLength: 255
                  examples: ["http://localhost:8080"]
      responses: *no-content

  /v1/signatures:
    post:
      operationId: redeemSignature
      x-scopes: []
      security: []
      summary: Trade the signature of a file's URL for a token that allows that one transfer
      description: docs/sharing.md has the formula. A wrong one counts as a failed attempt.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [path, operation, signature]
              properties:
                vm: {type: string, minLength: 1, maxLength: 63, description: "An id. Without it, all VMs are tried."}
                path: {$ref: "#/components/schemas/Path"}
                operation: {type: string, enum: [read, write]}
                user: {type: string, maxLength: 255, default: ""}
                expires: {type: integer, minimum: 0, description: In seconds since 1970.}
                signature: {type: string, maxLength: 255}
      responses:
        "201":
          description: The VM's id, and a narrow token that lasts a minute
          content:
            application/json:
              schema: {type: object, required: [vm, token], properties: {vm: {type: string}, token: {type: string}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/ssh-keys:
    get:
      operationId: listSshKeys
      x-scopes: [exec]
      summary: List the caller's SSH keys, by name
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of keys
          content:
            application/json:
              schema:
                type: object
                required: [ssh_keys, next]
                properties:
                  ssh_keys: {type: array, items: {$ref: "#/components/schemas/SshKey"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/ssh-keys/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    put:
      operationId: setSshKey
      x-scopes: [exec]
      summary: Store a public key of the caller's, in place of any that has the name
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [public_key]
              properties:
                public_key: {type: string, minLength: 1, maxLength: 16384, description: The line of a .pub file.}
      responses:
        "200":
          description: The key
          content: {application/json: {schema: {$ref: "#/components/schemas/SshKey"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteSshKey
      x-scopes: [exec]
      summary: Delete a key, and end the logins that were made with it
      responses: *no-content

  /v1/ssh-logins:
    post:
      operationId: logInBySsh
      x-scopes: [ssh]
      summary: Get a narrow token for a client that has proved its key to the caller
      description: An unknown key and an unknown VM are the same 404.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [public_key, vm]
              properties:
                public_key: {type: string, minLength: 1, maxLength: 16384, description: Its type and its base64.}
                vm: {type: string, minLength: 1, maxLength: 4095, description: "An id, or a name of the key's owner."}
                probe: {type: boolean, default: false, description: Only ask whether the login would succeed.}
      responses:
        "201":
          description: The VM's id, and a narrow token of the key's owner that ends with the key
          content:
            application/json:
              schema:
                type: object
                required: [vm, token, fingerprint]
                properties: {vm: {type: string}, token: {type: string}, fingerprint: {type: string}}
        "204": {description: The probe has succeeded}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/network:
    parameters:
      - $ref: "#/components/parameters/Vm"
    get:
      operationId: getNetwork
      x-scopes: [vms]
      summary: Get what the VM may reach
      responses: &network-responses
        "200":
          description: The VM's network
          content: {application/json: {schema: {$ref: "#/components/schemas/ShownNetwork"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    put:
      operationId: setNetwork
      x-scopes: [vms]
      summary: Replace what the VM may reach
      description: Connections that are no longer allowed have been cut by the time of the answer.
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/Policy"}}}
      responses: *network-responses

  /v1/vms/{vm}/network/log:
    parameters:
      - $ref: "#/components/parameters/Vm"
    get:
      operationId: getNetworkLog
      x-scopes: [vms]
      summary: List what the guest has tried to reach, the latest last
      responses:
        "200":
          description: Up to 1,024 entries. Equal events share one.
          content:
            application/json:
              schema:
                type: object
                required: [entries]
                properties:
                  entries: {type: array, items: {$ref: "#/components/schemas/NetworkEvent"}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/secrets:
    get:
      operationId: listSecrets
      x-scopes: [vms]
      summary: List secrets, by id
      description: A token gets its own, and the operator gets all.
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of secrets
          content:
            application/json:
              schema:
                type: object
                required: [secrets, next]
                properties:
                  secrets: {type: array, items: {$ref: "#/components/schemas/Secret"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/secrets/{name}:
    parameters:
      - {name: name, in: path, required: true, description: "Its name, or except to set it, its id.", schema: {$ref: "#/components/schemas/SecretKey"}}
    put:
      operationId: setSecret
      x-scopes: [vms]
      summary: Store a secret, in place of any that has the name
      description: |
        It keeps its placeholder, and the next request of each guest has the new value. A token has
        names of its own, up to 64 secrets, and only hosts within its ceilings.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SetSecret"}}}
      responses: &secret-responses
        "200":
          description: The secret, without its value
          content: {application/json: {schema: {$ref: "#/components/schemas/Secret"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    get:
      operationId: getSecret
      x-scopes: [vms]
      summary: Describe a secret
      responses: *secret-responses
    patch:
      operationId: changeSecret
      x-scopes: [vms]
      summary: Replace a secret's value or all of its labels, and keep the rest
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                value: {type: string, minLength: 1, writeOnly: true}
                labels: {type: object, additionalProperties: {type: string}}
      responses: *secret-responses
    delete:
      operationId: deleteSecret
      x-scopes: [vms]
      summary: Delete a secret
      description: No later request gets its value. The VMs that had it run on.
      responses: *no-content

  /v1/volumes:
    get:
      operationId: listVolumes
      x-scopes: [vms]
      summary: List volumes, the oldest first
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of volumes
          content:
            application/json:
              schema:
                type: object
                required: [volumes, next]
                properties:
                  volumes: {type: array, items: {$ref: "#/components/schemas/Volume"}}
                  next: {$ref: "#/components/schemas/Next"}
                  unreachable_hosts: {$ref: "#/components/schemas/UnreachableHosts"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/volumes/{name}:
    parameters:
      - &volume-name {name: name, in: path, required: true, description: Its name or its id., schema: {$ref: "#/components/schemas/Name"}}
    put:
      operationId: putVolume
      x-scopes: [vms]
      summary: Make an empty volume, or grow one that no VM has
      description: Idempotent. The answer is 201 if the volume is new.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [size_mib]
              properties:
                size_mib: {type: integer, minimum: 16, maximum: 1048576, description: It takes no space until written.}
                exclusive: {type: boolean, default: false, description: "If the name is in use, answer 409 `name_taken`."}
      responses:
        "200": {$ref: "#/components/responses/Volume"}
        "201": {$ref: "#/components/responses/Volume"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    get:
      operationId: getVolume
      x-scopes: [vms]
      summary: Describe a volume
      responses:
        "200": {$ref: "#/components/responses/Volume"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteVolume
      x-scopes: [vms]
      summary: Delete a volume that no VM or snapshot has
      responses: *no-content

  /v1/volumes/{name}/tokens:
    parameters: [*volume-name]
    post:
      operationId: narrowToVolume
      x-scopes: [files]
      summary: Make a narrow token, which acts as the caller for the files of this volume alone
      description: It is stored nowhere, and ends with the caller's token or with the volume.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                ttl_s: {type: integer, minimum: 1, maximum: 31622400}
      responses: *narrow-responses

  /v1/volumes/{name}/files:
    parameters: &volume-file-parameters
      - *volume-name
      - name: path
        in: query
        required: true
        description: From the volume's root, with a slash first. Neither `..` nor a link leads out of the volume.
        schema: {$ref: "#/components/schemas/Path"}
      - name: user
        in: query
        description: "`UID:GID`, who owns what the call makes; by default root. The call has root's rights."
        schema: {$ref: "#/components/schemas/User"}
    put:
      operationId: writeVolumeFile
      x-scopes: [files]
      summary: Write a file of a volume
      description: |
        Makes the parent directories, and puts the whole file in place in one step. As every change of
        a volume's files, it is durable once it is answered. See docs/disks.md.
      parameters:
        - {name: mode, in: query, description: "In octal. By default the old file's, or 0644.", schema: *mode}
        - $ref: "#/components/parameters/Owner"
        - {name: exclusive, in: query, description: "Fail if the name is taken.", schema: {type: boolean, default: false}}
      requestBody:
        content: {application/octet-stream: {}}
      responses: *no-content
    get:
      operationId: readVolumeFile
      x-scopes: [files]
      summary: Read a regular file of a volume
      parameters: *read-parameters
      responses: *read-responses
    delete:
      operationId: deleteVolumeFile
      x-scopes: [files]
      summary: Remove a file, a link or a directory of a volume
      parameters: *delete-parameters
      responses: *no-content

  /v1/volumes/{name}/stat:
    parameters: *volume-file-parameters
    get:
      operationId: statInVolume
      x-scopes: [files]
      summary: Describe a file of a volume
      parameters: *stat-parameters
      responses: *stat-responses
    patch:
      operationId: changeVolumeEntry
      x-scopes: [files]
      summary: Change the mode, owner, size, time or attributes of a volume's file
      parameters: *change-parameters
      requestBody: *entry-changes
      responses: *stat-responses

  /v1/volumes/{name}/dir:
    parameters: *volume-file-parameters
    get:
      operationId: listVolumeDirectory
      x-scopes: [files]
      summary: List a directory of a volume, by name
      parameters: *listing-parameters
      responses: *listing-responses
    post:
      operationId: makeVolumeDirectory
      x-scopes: [files]
      summary: Make a directory in a volume
      parameters: *directory-parameters
      responses: *no-content

  /v1/storage:
    get:
      operationId: getStorage
      x-scopes: []
      summary: Show what takes the space of the state directory
      responses:
        "200":
          description: The space
          content: {application/json: {schema: {$ref: "#/components/schemas/Storage"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/storage/prune:
    post:
      operationId: pruneStorage
      x-scopes: []
      summary: Remove the boot snapshots and copies of built-in images that nothing stands on
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {type: object, required: [freed_bytes], properties: {freed_bytes: {type: integer}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/images:
    get:
      operationId: listImages
      x-scopes: [vms, images]
      summary: List images, by name
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of images
          content:
            application/json:
              schema:
                type: object
                required: [images, next]
                properties:
                  images: {type: array, items: {$ref: "#/components/schemas/Image"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    post:
      operationId: importTaggedImage
      x-scopes: [images]
      summary: Import an image under the tags that its archive has for it
      description: |
        As the `PUT` of an image, and like `docker load`. Each name replaces any image that has it,
        and counts against a token's quota. If one cannot be given, others may have been. An archive
        without a tag needs `name`. Up to 64 names are taken.
      parameters:
        - {name: name, in: query, description: One more name., schema: {type: string, minLength: 1, maxLength: 255}}
        - name: reference
          in: query
          description: The name or digest of the image to take, if the archive holds several.
          schema: {type: string, minLength: 1, maxLength: 4095}
      requestBody:
        required: true
        content: {application/x-tar: {}, application/octet-stream: {}}
      responses:
        "201": {$ref: "#/components/responses/Image"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/images/{image}:
    parameters:
      - name: image
        in: path
        required: true
        description: Its slashes may be percent-encoded or not. A final ":latest" is dropped.
        schema: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_.:/@-]{0,254}$"}
    put:
      operationId: importImage
      x-scopes: [images]
      summary: Import an image, in place of any that has the name
      description: |
        The body is an OCI archive, a `docker save` archive, a tar of a root file system or an ext4
        image, plain or compressed with gzip, zstd, xz or bzip2. After a failure nothing has changed. It
        mends a damaged file with the same digest.
      parameters:
        - name: reference
          in: query
          description: The name or digest of the image to take, if the archive holds several.
          schema: {type: string, minLength: 1, maxLength: 4095}
        - name: built_in
          in: query
          description: How the operator's `cloche image make` stores the image `docker`, for all to use.
          schema: {type: boolean, default: false}
      requestBody:
        required: true
        content: {application/x-tar: {}, application/octet-stream: {}}
      responses:
        "201": {$ref: "#/components/responses/Image"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    get:
      operationId: getImage
      x-scopes: [vms, images]
      summary: Describe an image
      responses:
        "200": {$ref: "#/components/responses/Image"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteImage
      x-scopes: [images]
      summary: Delete an imported image
      description: VMs and snapshots that use it are not harmed. Its space is freed after the last.
      responses: *no-content

  /v1/builds:
    post:
      operationId: build
      x-scopes: [images]
      summary: Make an image from a Dockerfile
      description: |
        The body is the context, as a tar that may be compressed. BuildKit runs in a VM of the
        caller's, so a token also needs the scopes `vms`, `exec`, `files` and `snapshots`. Base images
        come from the daemon's own: one that it lacks is a 404 `image_not_found`. A step that fails is
        a 422 `build_failed`. If the client hangs up, the build ends.
      parameters:
        - {name: name, in: query, required: true, description: Of the image., schema: {type: string, minLength: 1, maxLength: 255}}
        - name: file
          in: query
          description: The Dockerfile's path in the context. A member `.cloche-dockerfile` takes its place.
          schema: {type: string, minLength: 1, maxLength: 4095, default: Dockerfile}
        - {name: target, in: query, description: The stage to stop at., schema: {type: string, minLength: 1, maxLength: 255}}
        - {name: build_arg, in: query, description: NAME=VALUE; repeatable., schema: &texts {type: array, items: {type: string}}}
        - {name: label, in: query, description: NAME=VALUE for the image; repeatable., schema: *texts}
        - {name: base, in: query, description: "REFERENCE=IMAGE: where the Dockerfile names that reference, it gets this image; repeatable.", schema: *texts}
        - {name: no_cache, in: query, description: Run every step again., schema: {type: boolean, default: false}}
        - name: allow
          in: query
          description: What the steps may reach, as in a VM's policy; repeatable. By default nothing, or a token's `hosts`.
          schema: *texts
        - {name: vcpus, in: query, description: Of the builder., schema: {type: integer, minimum: 1, maximum: 32}}
        - {name: memory_mib, in: query, description: Of the builder., schema: {type: integer, minimum: 256, maximum: 65536}}
        - {name: disk_mib, in: query, description: Of the builder., schema: {type: integer, minimum: 1, maximum: 1048576}}
      requestBody:
        required: true
        content: {application/x-tar: {}}
      responses:
        "200":
          description: If the client accepts NDJSON, one event on each line
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/BuildEvent"}}}
        "201": {$ref: "#/components/responses/Image"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/images:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: loadImage
      x-scopes: [exec]
      summary: Give one of the daemon's images to the Docker engine in a VM
      description: The engine gets it as one layer. A token also needs the scope `files`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [name]
              properties:
                name: {type: string, minLength: 1, maxLength: 255}
                tag: {type: string, minLength: 1, maxLength: 255, description: Its name in the engine; by default the same.}
      responses: *no-content

  /v1/vms/{vm}/snapshots:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: takeSnapshot
      x-scopes: [snapshots]
      summary: Save the memory, disk and devices of one instant
      description: The VM stays running or paused, and its calls go on.
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                name: {$ref: "#/components/schemas/Name"}
                labels: {$ref: "#/components/schemas/Labels"}
                durable: {type: boolean, default: true, description: Sync it before answering.}
                live: {type: boolean, default: false, description: Copy memory in up to five rounds before the pause.}
                ttl_s: {type: integer, minimum: 1, maximum: 31622400, description: Delete it after.}
      responses:
        "201": {$ref: "#/components/responses/Snapshot"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/reset:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: resetVm
      x-scopes: [snapshots]
      summary: Take a VM to a snapshot, under the same id
      description: >
        A paused VM stays paused. Any other runs afterwards, also one that had stopped or failed.
        Calls in progress end with `vm_reset`.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                snapshot:
                  description: By default, the instant that it last took, started from or was reset to.
                  $ref: "#/components/schemas/Path"
                check:
                  description: Compare all memory and disk with the snapshot after a reset in place. Slow.
                  type: boolean
                  default: false
      responses: *vm-responses

  /v1/vms/{vm}/fork:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: forkVm
      x-scopes: [vms]
      summary: Make running copies of a VM as it is now
      description: All of them or none. The source stays as it is, and its calls go on.
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                count: {type: integer, minimum: 1, maximum: 1024, default: 1}
                spread:
                  description: Put the copies on the hosts that have the most room. It needs an object store.
                  type: boolean
                  default: false
                labels: {$ref: "#/components/schemas/Labels", description: "By default, the source's."}
                ttl_s:
                  description: By default, the copies expire with the source.
                  type: integer
                  minimum: 1
                  maximum: 31622400
      responses:
        "201":
          description: The copies
          content:
            application/json:
              schema:
                type: object
                required: [vms]
                properties:
                  vms: {type: array, items: {$ref: "#/components/schemas/Vm"}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/snapshots:
    get:
      operationId: listSnapshots
      x-scopes: [snapshots]
      summary: List snapshots, the oldest first
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of snapshots
          content:
            application/json:
              schema:
                type: object
                required: [snapshots, next]
                properties:
                  snapshots: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
                  next: {$ref: "#/components/schemas/Next"}
                  unreachable_hosts: {$ref: "#/components/schemas/UnreachableHosts"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    post:
      operationId: importSnapshot
      x-scopes: [snapshots]
      summary: Make a snapshot of an export
      description: |
        Everything is verified, and it is durable. A failed import leaves nothing. It mends each
        damaged snapshot with the archive's digest that the caller could delete. If the caller's own
        has that name too, no new one is made, and the answer is the mended one.
      parameters:
        - name: name
          in: query
          description: By default, the one it had where it came from.
          schema: {$ref: "#/components/schemas/Name"}
      requestBody:
        content: {application/zstd: {}}
      responses:
        "201": {$ref: "#/components/responses/Snapshot"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/snapshots/{id}:
    parameters:
      - {name: id, in: path, required: true, description: An id or a name., schema: {type: string}}
    get:
      operationId: getSnapshot
      x-scopes: [snapshots]
      summary: Describe a snapshot
      responses:
        "200": {$ref: "#/components/responses/Snapshot"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteSnapshot
      x-scopes: [snapshots]
      summary: Delete a snapshot
      description: The VMs and snapshots that descend from it are not harmed.
      responses: *no-content

  /v1/snapshots/{id}/archive:
    parameters:
      - {name: id, in: path, required: true, description: An id or a name., schema: {type: string}}
    get:
      operationId: exportSnapshot
      x-scopes: [snapshots]
      summary: Get a snapshot, with its image and all that it has of its ancestors
      description: A damaged snapshot is refused, as is a damaged image that the archive would include.
      parameters:
        - name: base
          in: query
          description: An ancestor that the receiver has. That and the image are left out.
          schema: {$ref: "#/components/schemas/Path"}
        - name: image
          in: query
          description: False leaves out the image.
          schema: {type: boolean, default: true}
      responses:
        "200":
          description: One zstd stream
          content: {application/zstd: {}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/snapshots/{id}/verify:
    parameters:
      - {name: id, in: path, required: true, description: An id or a name., schema: {type: string}}
    post:
      operationId: verifySnapshot
      x-scopes: [snapshots]
      summary: Read a snapshot's layers and its image from the disk, and compare them with their checksums
      description: Damage is the error `snapshot_damaged` or `image_damaged`, which names the file and what needs it.
      responses:
        "200":
          description: It is whole
          content:
            application/json:
              schema:
                type: object
                required: [id, bytes_read]
                properties:
                  id: {type: string}
                  bytes_read: {type: integer}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/snapshots/{id}/publish:
    parameters:
      - {name: id, in: path, required: true, description: An id or a name., schema: {type: string}}
    post:
      operationId: publishSnapshot
      x-scopes: [snapshots]
      summary: Put a snapshot in the object store
      description: |
        Every host of that store then has it, with the same id, name and digest. It is there whole or
        not at all, and only chunks that its owner has not stored yet are sent. See docs/fleet.md.
      responses:
        "200": {$ref: "#/components/responses/Snapshot"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/vms/{vm}/move:
    parameters:
      - $ref: "#/components/parameters/Vm"
    post:
      operationId: moveVm
      x-scopes: [move]
      summary: Move a VM to another host of the object store
      description: It keeps its id, its state and all that is set on it. After a failure it is on one of the two.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                to: {type: string, minLength: 1, description: "A host's id, name or URL. By default, the one with the most room."}
      responses:
        "200":
          description: It is there
          content:
            application/json:
              schema:
                type: object
                required: [id, host, standstill_us, bytes_sent]
                properties:
                  id: {type: string}
                  host: {type: string, description: The name of its new host.}
                  standstill_us: {type: integer, description: The guest stood still for at most this long.}
                  bytes_sent: {type: integer, description: To the store.}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/hosts:
    get:
      operationId: listHosts
      x-scopes: [any]
      summary: List the hosts of the object store
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of them
          content:
            application/json:
              schema:
                type: object
                required: [hosts, next]
                properties:
                  hosts: {type: array, items: {$ref: "#/components/schemas/Host"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/hosts/{id}:
    parameters:
      - {name: id, in: path, required: true, description: An id or a name., schema: {type: string}}
    delete:
      operationId: forgetHost
      x-scopes: []
      summary: Give up a lost host
      description: Its VMs are no longer listed, and the store lets go of the data that only they needed.
      responses:
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/hosts/{id}/vms:
    parameters:
      - {name: id, in: path, required: true, description: An id or a name., schema: {type: string}}
    get:
      operationId: listReportedVms
      x-scopes: [vms, exec, files, snapshots]
      summary: List the VMs that a host last reported to the store, each with the state `lost`
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of them
          content:
            application/json:
              schema:
                type: object
                required: [vms, next]
                properties:
                  vms: {type: array, items: {$ref: "#/components/schemas/Vm"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/drain:
    post:
      operationId: drainHost
      x-scopes: []
      summary: Empty this host
      description: It takes no new VM from now on, moves its VMs and volumes to other hosts, and publishes its snapshots.
      responses:
        "200":
          description: All that can leave has left
          content:
            application/json:
              schema:
                type: object
                required: [vms_moved, volumes_moved, snapshots_published, left]
                properties:
                  vms_moved: {type: integer}
                  volumes_moved: {type: integer}
                  snapshots_published: {type: integer}
                  left:
                    description: What is still only on this host.
                    type: array
                    items:
                      type: object
                      required: [kind, id, reason]
                      properties:
                        kind: {type: string, enum: [vm, volume, snapshot]}
                        id: {type: string}
                        reason: {type: string}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: endDrain
      x-scopes: []
      summary: Take new VMs again
      responses:
        "204": {description: Done}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/storage/collect:
    post:
      operationId: collectStore
      x-scopes: []
      summary: Delete from the object store what nothing has needed for a day
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema:
                type: object
                required: [files_kept, files_deleted, chunks_deleted]
                properties:
                  files_kept: {type: integer}
                  files_deleted: {type: integer}
                  chunks_deleted: {type: integer}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/peer/{call}:
    parameters:
      - {name: call, in: path, required: true, schema: {type: string}}
    post:
      operationId: callPeer
      x-scopes: []
      summary: For the other hosts of the object store, which show a key from it
      description: It is no part of the API for users, and may change in any release.
      requestBody:
        content: {application/octet-stream: {}}
      responses:
        "200":
          description: Done
          content: {application/json: {schema: {type: object}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/tokens:
    post:
      operationId: createToken
      x-scopes: []
      summary: Make a token
      description: Only this answer has its text. See docs/access.md.
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/CreateToken"}}}
      responses:
        "201": {$ref: "#/components/responses/Token"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    get:
      operationId: listTokens
      x-scopes: []
      summary: List tokens and their usage, the oldest first
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of them
          content:
            application/json:
              schema:
                type: object
                required: [tokens, next]
                properties:
                  tokens: {type: array, items: {$ref: "#/components/schemas/Token"}}
                  next: {$ref: "#/components/schemas/Next"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/tokens/{id}:
    parameters:
      - {name: id, in: path, required: true, description: An id or a name., schema: {type: string}}
    get:
      operationId: getToken
      x-scopes: []
      summary: Describe a token and its usage
      responses: &token-responses
        "200": {$ref: "#/components/responses/Token"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    patch:
      operationId: renewToken
      x-scopes: []
      summary: Change a live token's quota, or when it expires
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              minProperties: 1
              properties:
                ttl_s: {type: integer, minimum: 1, maximum: 31622400, description: Counted from now.}
                quota: {$ref: "#/components/schemas/Quota"}
      responses: *token-responses
    delete:
      operationId: revokeToken
      x-scopes: []
      summary: Revoke a token, and cut off its calls and streams
      description: Idempotent.
      responses: *no-content

  /v1/token:
    get:
      operationId: getOwnToken
      x-scopes: [any]
      summary: Describe the token that asks
      responses: *token-responses

  /v1/approvals:
    get:
      operationId: listApprovals
      x-scopes: [approve]
      summary: List the calls that wait for approval, the oldest first
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
      responses:
        "200":
          description: A page of them
          content:
            application/json:
              schema:
                type: object
                required: [approvals, next]
                properties:
                  approvals: {type: array, items: {$ref: "#/components/schemas/Approval"}}
                  next: {$ref: "#/components/schemas/Next"}
                  unreachable_hosts: {$ref: "#/components/schemas/UnreachableHosts"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/approvals/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      operationId: getApproval
      x-scopes: [approve]
      summary: Describe a waiting call in full
      responses: &approval-responses
        "200":
          description: The approval
          content: {application/json: {schema: {$ref: "#/components/schemas/Approval"}}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    post:
      operationId: answerApproval
      x-scopes: [approve]
      summary: Approve or deny a waiting call
      description: Nobody can approve a call of their own.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [approve]
              properties:
                approve: {type: boolean}
                reason: {type: string, minLength: 1, maxLength: 1024}
      responses: *approval-responses

  /v1/events:
    get:
      operationId: readEvents
      x-scopes: [vms, exec, files, snapshots, images, approve]
      summary: Follow what happens to VMs, snapshots, images and approvals, the oldest event first
      description: |
        A token gets the events of what it may see. The daemon keeps the last 16,384 in memory.
        See docs/api.md.
      parameters:
        - name: after
          in: query
          description: An event's `seq`, or 0 for the oldest that is kept. By default, only new events.
          schema: {$ref: "#/components/schemas/Position"}
        - name: vm
          in: query
          description: Only this VM's events. Its id, but not its name, also selects those of its snapshots.
          schema: {$ref: "#/components/schemas/Key"}
        - name: follow
          in: query
          description: False ends the answer at the latest event.
          schema: {type: boolean, default: true}
      responses:
        "200":
          description: One event on each line. If the client falls too far behind, the last chunk is missing.
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/LifecycleEvent"}}}
        "410":
          $ref: "#/components/responses/Error"
          description: "`events_lost`: the daemon does not have all the events since `after`"
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/audit:
    get:
      operationId: readAudit
      x-scopes: [audit]
      summary: Query or follow the audit log, the oldest record first
      description: A token gets what it did and what was done to its VMs. See docs/audit.md.
      parameters:
        - {name: after, in: query, description: A record's `seq`., schema: {$ref: "#/components/schemas/Position"}}
        - $ref: "#/components/parameters/Limit"
        - name: since_s
          in: query
          description: Only the records of the last so many seconds.
          schema: {type: integer, minimum: 0, maximum: 31622400}
        - {name: type, in: query, schema: {$ref: "#/components/schemas/AuditType"}}
        - {name: vm, in: query, description: An id or a name., schema: {$ref: "#/components/schemas/Key"}}
        - {name: actor, in: query, description: An id or a name., schema: {$ref: "#/components/schemas/Key"}}
        - name: follow
          in: query
          description: Answer with NDJSON, and go on with new records.
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: A page, or if the client follows or accepts NDJSON one record on each line
          content:
            application/json:
              schema:
                type: object
                required: [audit, next]
                properties:
                  audit: {type: array, items: {$ref: "#/components/schemas/AuditRecord"}}
                  next: {$ref: "#/components/schemas/Next"}
                  unreachable_hosts: {$ref: "#/components/schemas/UnreachableHosts"}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/AuditRecord"}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/usage:
    get:
      operationId: readUsage
      x-scopes: [vms, exec, files, snapshots]
      summary: Get or follow what some VMs take of the host
      description: The host measures it, so no guest is asked, woken or kept awake.
      parameters:
        - {name: vms, in: query, required: true, description: "Up to 100 ids, with commas between. One that the caller does not see is left out.", schema: {type: string, minLength: 1, maxLength: 4095}}
        - {name: follow, in: query, description: True repeats the lines every second., schema: {type: boolean, default: false}}
      responses:
        "200":
          description: A line for each VM.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/VmUsage"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /v1/inventory:
    get:
      operationId: listInventory
      x-scopes: [audit]
      summary: List snapshots and then VMs, each with its owner, origin and policy
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/After"
        - $ref: "#/components/parameters/Label"
        - {name: kind, in: query, schema: {type: string, enum: [vm, snapshot]}}
      responses:
        "200":
          description: A page of them
          content:
            application/json:
              schema:
                type: object
                required: [inventory, next]
                properties:
                  inventory: {type: array, items: {$ref: "#/components/schemas/InventoryItem"}}
                  next: {$ref: "#/components/schemas/Next"}
                  unreachable_hosts: {$ref: "#/components/schemas/UnreachableHosts"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

  /metrics:
    get:
      operationId: getMetrics
      x-scopes: [metrics]
      summary: Get counters and histograms of the whole host, for Prometheus
      responses:
        "200":
          description: The text format, version 0.0.4
          content: {text/plain: {}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}

  parameters:
    Vm: {name: vm, in: path, required: true, description: An id or a name., schema: {type: string}}
    Process:
      name: id
      in: path
      required: true
      description: Of a background process, or from the `start` event of a running exec.
      schema: {type: string}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: |
        For a day, the same request with the same key gets the first success's answer and does
        nothing. Another request with that key is a 409. The key is committed with the work, so
        this holds also if the daemon died before it could answer.
      schema: {type: string, minLength: 1, maxLength: 255}
    Upgrade:
      name: Upgrade
      in: header
      required: true
      description: "Sent with `Connection: Upgrade`."
      schema: {type: string, const: tcp}
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 1000}}
    After: {name: after, in: query, description: The `next` of the page before., schema: {type: string}}
    Label:
      name: label
      in: query
      description: "`key=value`, or `key` for any value. If it is repeated, all must hold."
      schema: {type: array, items: {type: string}}
    Offset: {name: offset, in: query, schema: {type: integer, minimum: 0, default: 0}}
    Path:
      name: path
      in: query
      required: true
      description: In the guest. A relative one starts at the image's working directory, and `~` or `~user` at a home.
      schema: {$ref: "#/components/schemas/Path"}
    User:
      name: user
      in: query
      description: Whose rights the call has. By default the image's user, or root.
      schema: {$ref: "#/components/schemas/User"}
    Sudo:
      name: sudo
      in: query
      description: The call has root's rights. `~` and the owner of what it makes stay those of `user`.
      schema: {type: boolean, default: false}
    Service: {name: service, in: query, schema: {$ref: "#/components/schemas/Service"}}
    Owner:
      name: owner
      in: query
      description: Who is to own what is written. By default a replaced file's owner, or `user`.
      schema: {$ref: "#/components/schemas/User"}

  responses:
    Error:
      description: See docs/api.md for the codes
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error: {$ref: "#/components/schemas/Error"}
    Vm:
      description: The VM
      content: {application/json: {schema: {$ref: "#/components/schemas/Vm"}}}
    Process:
      description: The process
      content: {application/json: {schema: {$ref: "#/components/schemas/Process"}}}
    Image:
      description: The image
      content: {application/json: {schema: {$ref: "#/components/schemas/Image"}}}
    Snapshot:
      description: The snapshot
      content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}
    Volume:
      description: The volume
      content: {application/json: {schema: {$ref: "#/components/schemas/Volume"}}}
    Token:
      description: The token
      content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}

  schemas:
    Error:
      type: object
      required: [code, message]
      properties:
        code: {type: string, description: "Stable, for programs.", examples: [vm_not_found]}
        message: {type: string}
    UnreachableHosts:
      description: From a front, and only if there are any. The ids of the hosts that did not answer.
      type: array
      items: {type: string}
    Position:
      description: A `seq`. For a front with several hosts, the last of each, as `HOST_ID:SEQ,HOST_ID:SEQ`.
      type: [integer, string]
      x-only-for-a-front: string
      minimum: 0
      pattern: "^([0-9]+|host-[0-9a-z]+:[0-9]+(,host-[0-9a-z]+:[0-9]+)*)$"
    Host:
      type: object
      required: [id, name, state, url]
      properties:
        id: {type: string}
        name: {type: string}
        state: {type: string, enum: [up, draining, lost]}
        url: {type: [string, "null"], description: Where other hosts reach it. A token gets null.}
    Next:
      description: The `after` of the next page. Null on the last.
      type: [string, "null"]
    Name:
      description: Unique among its kind, and not of the shape of an id.
      type: string
      pattern: "^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"
    Path: {type: string, minLength: 1, maxLength: 4095}
    User:
      description: A name or a number, then perhaps a colon and a group's.
      type: string
      minLength: 1
      maxLength: 255
    Time: {type: string, format: date-time}
    Labels: &map
      type: object
      maxProperties: 4096
      propertyNames: {pattern: "^[^=]+$"}
      additionalProperties: {type: string}
    Environment: *map
    Service:
      description: >
        In a VM of the image `docker`, the Compose service or the container that the call is for.
        Its user, directory and variables are the defaults then, in place of the VM's.
      type: string
      minLength: 1
      maxLength: 255
    Encoding:
      description: With utf8, output that is not UTF-8 becomes U+FFFD. base64 is exact.
      type: string
      enum: [utf8, base64]
      default: utf8

    Info:
      type: object
      required: [version, arch, accelerator, cpu, limits, spares, host]
      properties:
        host:
          type: object
          required: [processors, memory_mib]
          properties: {processors: {type: integer}, memory_mib: {type: integer}}
        spares:
          type: object
          required: [ready, pending]
          properties:
            ready: {type: integer, description: Processes that wait for a VM.}
            pending: {type: integer, description: "Those yet to be made, and prefetch profiles yet to be recorded."}
        version: {type: string}
        arch: {type: string, examples: [x86_64, aarch64]}
        accelerator: {type: string, enum: [kvm, emulated]}
        cpu: {type: string, description: The model that guests see.}
        limits:
          description: Null stands for no limit.
          type: object
          properties:
            vm_timeout_s:
              description: A VM fails if its process neither answers nor works for this long.
              type: integer
            kept_events: {type: integer, description: How many events `GET /v1/events` can go back.}
          additionalProperties: {type: [integer, "null"]}

    Drive:
      type: object
      additionalProperties: false
      required: [path]
      properties:
        path: {$ref: "#/components/schemas/Path", description: A raw file or a block device.}
        read_only: {type: boolean, default: false}
    Mount:
      description: A volume, and where a VM has it.
      type: object
      additionalProperties: false
      required: [name, path]
      properties:
        name: {type: string, minLength: 1, maxLength: 63}
        path: {$ref: "#/components/schemas/Path", description: "Absolute. It is made if it is missing."}
        read_only: {type: boolean, default: false}
    Volume:
      type: object
      required: [id, name, owner, size_mib, bytes, writer, readers, created_at]
      properties:
        id: {type: string}
        name: {type: string}
        owner: {$ref: "#/components/schemas/Identity"}
        size_mib: {type: integer}
        bytes: {type: integer, description: The space that it takes on the host.}
        writer: {type: [string, "null"], description: The id of the VM that may write it.}
        readers: {type: integer, description: How many VMs and snapshots have it read-only.}
        created_at: {$ref: "#/components/schemas/Time"}
    Storage:
      description: A layer that several kinds need counts for snapshots, or else for VMs.
      type: object
      required: [total_bytes, free_bytes, reserve_bytes, vms, snapshots, images, volumes, boot_snapshots,
                 largest_vms]
      properties:
        total_bytes: {type: integer, description: Of the state directory's file system.}
        free_bytes: {type: integer}
        reserve_bytes: {type: integer, description: What guests must leave free.}
        vms: &taken
          type: object
          required: [count, bytes]
          properties: {count: {type: integer}, bytes: {type: integer}}
        snapshots: *taken
        images: *taken
        volumes: *taken
        boot_snapshots: *taken
        largest_vms:
          description: The ten that have written most since they were last saved, the largest first.
          type: array
          items:
            type: object
            required: [id, name, owner, bytes]
            properties:
              id: {type: string}
              name: {type: [string, "null"]}
              owner: {$ref: "#/components/schemas/Identity"}
              bytes: {type: integer}
    Policy:
      description: What a VM may reach through its gateway. See docs/network.md.
      type: object
      additionalProperties: false
      properties:
        allow: &allow
          type: array
          maxItems: 1024
          items: {type: string}
          examples: [[example.com, "*.example.com", "192.0.2.0/24:5432", "host.internal:8000"]]
        deny: &deny
          description: Addresses and ranges that no entry of `allow` opens, by name or by address.
          type: array
          maxItems: 1024
          items: {type: string}
          examples: [[192.0.2.7, "2001:db8::/32"]]
        secrets: &granted {type: array, maxItems: 64, items: {$ref: "#/components/schemas/SecretKey"}}
        headers: &set-headers
          description: Set in HTTPS requests, in place of the guest's own. Of two with one name, the later counts.
          type: array
          maxItems: 128
          items:
            type: object
            additionalProperties: false
            required: [host, name, value]
            properties:
              host: {type: string, minLength: 1, maxLength: 4095, description: As one of a secret's hosts., examples: [api.example.com]}
              name: {type: string, minLength: 1, maxLength: 255, examples: [Authorization]}
              value:
                description: "`${secret:NAME}` becomes the value of that one of `secrets`."
                type: string
                maxLength: 8192
                writeOnly: true
    Network:
      description: A policy, by default the empty one, or a TAP device that leads past the gateway.
      type: object
      additionalProperties: false
      properties:
        allow: *allow
        deny: *deny
        secrets: *granted
        headers: *set-headers
        tap: {type: string, minLength: 1, maxLength: 15, description: A TAP device that exists.}
        address: {type: string, examples: [192.0.2.2/24]}
        gateway: {type: string, examples: [192.0.2.1]}
    ShownNetwork:
      description: A network as answers have it. Its headers have no values.
      type: object
      properties:
        allow: *allow
        deny: *deny
        secrets: *granted
        headers:
          type: array
          items:
            type: object
            required: [host, name, secrets]
            properties:
              host: {type: string}
              name: {type: string}
              secrets: {type: array, items: {type: string}, description: The ids of those that its value names.}
        tap: {type: string}
        address: {type: string}
        gateway: {type: string}
    NetworkEvent:
      type: object
      required: [host, port, protocol, outcome, reason, secret, count, first_at, last_at]
      properties:
        host: {type: string, description: "A name, or an address that the guest picked."}
        port: {type: [integer, "null"]}
        protocol:
          description: |
            With https, it is a request to the host of a secret. With gateway, the VM's gateway
            could not start: `host` is empty, and `reason` has the cause.
          type: string
          enum: [tcp, udp, dns, icmp, https, gateway]
        outcome: {type: string, enum: [allowed, denied, failed]}
        reason: {type: [string, "null"]}
        secret: {type: [string, "null"], description: The name of the one that was asked for.}
        count: {type: integer}
        first_at: {$ref: "#/components/schemas/Time"}
        last_at: {$ref: "#/components/schemas/Time"}
    SecretKey:
      description: A secret's name, or the id of a token's secret. Answers have ids.
      type: string
      pattern: "^(tok-[a-z0-9]+:)?[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"
    SetSecret:
      type: object
      additionalProperties: false
      required: [value]
      description: It needs either `hosts` or `for_headers`.
      properties:
        value:
          description: White space and a byte order mark at either end are taken off. Up to 8,192 bytes.
          type: string
          minLength: 1
          writeOnly: true
        for_headers: {type: boolean, default: false, description: It goes wherever its owner names it in a network's `headers`.}
        hosts:
          description: Names, where the value may be sent. One with no port stands for all.
          type: array
          minItems: 1
          items: {type: string}
          examples: [[api.example.com, "*.example.com:8443"]]
        env:
          description: The variable in which guests find the placeholder.
          type: string
          pattern: "^[A-Za-z0-9_]{1,255}$"
        methods: &secret-methods
          description: If there are any, requests with other methods are refused.
          type: array
          items: {type: string, pattern: "^[A-Z-]+$"}
        paths: &secret-paths
          description: If there are any, requests that are below none of them are refused.
          type: array
          items: {type: string, pattern: "^/[^*?# ]*$"}
        query: {type: boolean, default: false, description: The placeholder is replaced in the query too.}
        labels: &secret-labels {type: object, additionalProperties: {type: string}, description: Up to 16 KiB.}
        exclusive: {type: boolean, default: false, description: "If the name is in use, answer 409 `name_taken`."}
    Secret:
      type: object
      required: [id, name, owner, placeholder, env, hosts, methods, paths, query, labels, version, created_at, updated_at]
      properties:
        id: {type: string, description: "The name of the operator's secret, or `TOKEN:NAME`."}
        name: {type: string}
        owner: {$ref: "#/components/schemas/Identity"}
        placeholder: {type: string}
        env: {type: [string, "null"]}
        hosts: {type: array, items: {type: string}, description: Empty if it is for headers.}
        methods: *secret-methods
        paths: *secret-paths
        query: {type: boolean}
        labels: *secret-labels
        version: {type: integer, description: How many values it has had.}
        created_at: {$ref: "#/components/schemas/Time"}
        updated_at: {$ref: "#/components/schemas/Time"}
    Vsock:
      description: |
        The daemon listens on the Unix socket `path`. A client writes "CONNECT <port>\n", reads
        "OK <number>\n", and is joined to that vsock port. A guest that dials port N of the host
        (CID 2) is joined to the socket `path`_N. Port 707 is the agent's.
      type: object
      additionalProperties: false
      required: [path]
      properties:
        path: {$ref: "#/components/schemas/Path"}

    CreateVm:
      description: |
        With `snapshot`, the sizes, image, kernel and drives are the snapshot's, and `env` and
        `volumes` are added to its own. Labels, `network` and `vsock` are never inherited, and `rules` only if
        they were imposed. `kernel`, `initrd`, `cmdline`, `drives`, `vsock`, `limits` and a TAP
        device are for the operator.
      type: object
      additionalProperties: false
      properties:
        name: {$ref: "#/components/schemas/Name", description: Also the guest's host name.}
        image: {type: string, minLength: 1, default: default}
        snapshot: {type: string, minLength: 1, description: An id or a name.}
        vcpus: {type: integer, minimum: 1, maximum: 32, default: 1}
        memory_mib: {type: integer, minimum: 64, maximum: 65536, default: 256}
        disk_mib:
          description: The root disk's size, at least the image's. It takes no space until written.
          type: integer
          minimum: 1
          maximum: 1048576
        ephemeral:
          description: The guest's flushes of its root disk need not outlast a crash of the host.
          type: boolean
          default: false
        volumes: {type: array, maxItems: 8, items: {$ref: "#/components/schemas/Mount"}}
        env: {$ref: "#/components/schemas/Environment", description: Overrides the image's.}
        user: {$ref: "#/components/schemas/User", description: The default of its calls.}
        cwd: {type: string, pattern: "^/", maxLength: 4095, description: The default of its calls. It is made if it is missing.}
        command:
          description: "`true` starts the image's ENTRYPOINT and CMD in the background. A list replaces CMD."
          type: [array, boolean]
          minItems: 1
          items: {type: string}
        ready:
          description: Give `port` or `cmd`. The create answers once that listens or succeeds, or else deletes the VM.
          type: object
          additionalProperties: false
          properties:
            port: {type: integer, minimum: 1, maximum: 65535}
            cmd: {type: string, minLength: 1}
            timeout_ms: {type: integer, minimum: 1, maximum: 3600000, default: 60000}
        labels: {$ref: "#/components/schemas/Labels"}
        ttl_s: {type: integer, minimum: 1, maximum: 31622400, description: It expires after this long.}
        idle_s: *idle
        on_expiry: *on-expiry
        resume_ttl_s: *resume-ttl
        limits: {$ref: "#/components/schemas/Limits"}
        rules: {$ref: "#/components/schemas/Rules"}
        cold: {type: boolean, default: false, description: Boot the kernel and use no boot snapshot.}
        boot_timeout_ms: {type: integer, minimum: 1, maximum: 3600000, default: 60000}
        network: {$ref: "#/components/schemas/Network"}
        vsock: {$ref: "#/components/schemas/Vsock"}
        kernel: {$ref: "#/components/schemas/Path", description: "An ELF vmlinux or a bzImage; on arm64 an Image, plain or in gzip."}
        initrd: {$ref: "#/components/schemas/Path", description: With the kernel's modules.}
        cmdline: {type: string, maxLength: 1408, description: Added to the kernel's command line.}
        drives:
          description: They appear as /dev/vdb and so on.
          type: array
          maxItems: 8
          items: {$ref: "#/components/schemas/Drive"}
    Limits:
      description: |
        A VM's share of the host. Forks inherit it, and no snapshot holds it. Null in a request
        stands for the default, which for the four rates is no limit.
      type: object
      additionalProperties: false
      properties:
        cpu_percent:
          description: Of one processor, for vCPUs and devices together. By default 100 × (vcpus + 1).
          type: [integer, "null"]
          minimum: 1
          maximum: 3300
        host_memory_mib:
          description: |
            For the VM's process, with the guest's memory and its page cache. It is killed if it
            needs more. By default 2 × memory_mib + 128.
          type: [integer, "null"]
          minimum: 32
          maximum: 1048576
        disk_bytes_per_s: &byte-rate {type: [integer, "null"], minimum: 4096, maximum: 1099511627776}
        disk_operations_per_s: &rate {type: [integer, "null"], minimum: 1, maximum: 1099511627776}
        network_bytes_per_s: *byte-rate
        network_frames_per_s: *rate
    Confinement:
      description: The layers around the VM's process, while it has one. See docs/security.md.
      type: [object, "null"]
      required: [in_force, missing]
      properties:
        in_force: {type: array, items: {type: string}}
        missing:
          type: array
          items:
            type: object
            required: [layer, reason]
            properties:
              layer: {type: string}
              reason: {type: string}
    Vm:
      type: object
      required: [id, name, state, reason, detail, pid, snapshot, labels, created_at, expires_at,
                 limits, confinement, network, gateway, image, image_digest, vcpus, memory_mib,
                 disk_mib, drives, owner, kernel, rules, imposed, network_error, ephemeral, volumes,
                 idle_s, on_expiry, resume_ttl_s, host]
      properties:
        host: {type: [string, "null"], description: "The name of its host, if that has an object store."}
        idle_s: *idle
        on_expiry: *on-expiry
        resume_ttl_s: *resume-ttl
        owner: {$ref: "#/components/schemas/Identity"}
        kernel: {$ref: "#/components/schemas/Kernel"}
        rules: {$ref: "#/components/schemas/Rules"}
        imposed: &imposed
          description: Which of them the operator has set, so that no token can loosen them.
          type: object
          required: [rules, network]
          properties: {rules: {type: boolean}, network: {type: boolean}}
        gateway:
          description: Null until the guest sends a frame, and whenever it has no such process.
          type: [object, "null"]
          required: [pid, confinement]
          properties:
            pid: {type: integer}
            confinement: {$ref: "#/components/schemas/Confinement"}
        limits: {$ref: "#/components/schemas/Limits"}
        confinement: {$ref: "#/components/schemas/Confinement"}
        id: {type: string}
        name: {type: [string, "null"]}
        state:
          description: "`lost` is for a VM whose host does not answer. The rest is then as it was last reported."
          type: string
          enum: [running, paused, suspended, stopped, failed, lost]
        reason:
          description: |
            The first three go with `stopped`, the next three with `suspended`, and the others with `failed`.
            But the last two go with `running`: the guest's disk waits for room on the host, or for the store.
          enum: [requested, power_off, reboot, idle, expired, until_resumed, panic, triple_fault,
                 hypervisor_error, process_died, unresponsive, start_failed, no_space, store_unreachable,
                 null]
        ephemeral: {type: boolean}
        detail: {type: [string, "null"], description: More about a failure.}
        pid: {type: [integer, "null"], description: "Of its cloche-vm process, while there is one."}
        snapshot: {type: [string, "null"], description: "The one it last took, started from or was reset to."}
        labels: {$ref: "#/components/schemas/Labels"}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {type: [string, "null"], format: date-time}
        network: {$ref: "#/components/schemas/ShownNetwork"}
        network_error: {type: [string, "null"], description: "Why its gateway cannot start, until it does."}
        vsock: {$ref: "#/components/schemas/Vsock"}
        user: &machine-user {type: [string, "null"], description: "The default of its calls; null is root."}
        cwd: &machine-cwd {type: [string, "null"]}
        image: &machine-image {type: string}
        image_digest: &machine-image-digest {type: string}
        vcpus: &machine-vcpus {type: integer}
        memory_mib: &machine-memory-mib {type: integer}
        disk_mib: &machine-disk-mib {type: integer}
        drives: &machine-drives {type: array, items: {$ref: "#/components/schemas/Drive"}}
        volumes: &machine-volumes {type: array, items: {$ref: "#/components/schemas/Mount"}}
    Snapshot:
      type: object
      required: [id, name, parent, vm, bytes, pause_us, durable, lost, labels, created_at,
                 expires_at, digest, image, image_digest, vcpus, memory_mib, disk_mib, drives,
                 owner, kernel, imposed, damaged, volumes, published, cached]
      properties:
        published: {type: boolean, description: "It is in the object store, and every host has it."}
        cached: {type: boolean, description: "Its memory is on this host, and need not be fetched."}
        bytes_sent: {type: integer, description: Only in the answer to a publish. What went to the store.}
        owner: {$ref: "#/components/schemas/Identity"}
        kernel: {$ref: "#/components/schemas/Kernel"}
        imposed:
          description: The rules that a token's VMs get from it, and the most network that they may have.
          type: object
          properties:
            rules: {$ref: "#/components/schemas/Rules"}
            network: {$ref: "#/components/schemas/ShownNetwork"}
        id: {type: string}
        name: {type: [string, "null"]}
        parent:
          description: The nearest snapshot that it descends from and that still exists.
          type: [string, "null"]
        vm: {type: [string, "null"], description: The id of the VM that took it.}
        bytes: {type: integer, description: The space that it added to the state directory.}
        pause_us: {type: integer, description: How long the guest stood still.}
        durable: {type: boolean}
        digest:
          description: The same on every host. Null until it has been exported, imported or published.
          type: [string, "null"]
        lost: {type: boolean, description: "It was not durable, and a crash of the host damaged it."}
        damaged: {type: boolean, description: "One of its files, or its image, is known to fail a checksum."}
        expires_at: {type: [string, "null"], format: date-time}
        labels: {$ref: "#/components/schemas/Labels"}
        created_at: {$ref: "#/components/schemas/Time"}
        user: *machine-user
        cwd: *machine-cwd
        image: *machine-image
        image_digest: *machine-image-digest
        vcpus: *machine-vcpus
        memory_mib: *machine-memory-mib
        disk_mib: *machine-disk-mib
        drives: *machine-drives
        volumes: *machine-volumes

    Image:
      type: object
      required: [name, digest, built_in, damaged, bytes, disk_mib, created_at, config]
      properties:
        name: {type: string}
        digest: {type: string, description: "Of its ext4 file; a VM's `image_digest`."}
        built_in: {type: boolean}
        damaged: {type: boolean, description: Its file is known to fail a checksum.}
        bytes: {type: integer, description: The space that it takes on the host.}
        disk_mib: {type: integer, description: "The size of a VM's disk, and the least."}
        created_at: {$ref: "#/components/schemas/Time"}
        cached: {type: boolean, description: "In a build's answer: an earlier build had made it."}
        names: {type: array, items: {type: string}, description: "After an import with tags: all the names that it got."}
        skipped_names: {type: array, items: {type: string}, description: "After an import with tags: those that it did not get, since they would hide a built-in image."}
        config:
          description: >
            What a container image sets. `entrypoint` and `cmd` are never run by themselves, and
            those after them matter only to a Docker engine.
          type: object
          properties:
            id: {type: string, description: The digest of its OCI configuration.}
            env: {type: array, items: {type: string}}
            user: {type: string}
            workdir: {type: string}
            entrypoint: {type: array, items: {type: string}}
            cmd: {type: array, items: {type: string}}
            shell: *texts
            onbuild: *texts
            volumes: *texts
            ports: *texts
            stop_signal: {type: string}
            labels: {type: object, additionalProperties: {type: string}}
            healthcheck:
              type: object
              properties:
                test: *texts
                interval_ns: {type: integer}
                timeout_ns: {type: integer}
                start_period_ns: {type: integer}
                start_interval_ns: {type: integer}
                retries: {type: integer}
    BuildEvent:
      description: The last is `image` or `error`. Skip unknown types.
      oneOf:
        - type: object
          required: [type, data]
          properties: {type: {const: log}, data: {type: string}}
        - description: Before the error, the base image that the daemon lacks. Import it, and build again.
          type: object
          required: [type, image]
          properties: {type: {const: missing}, image: {type: string}}
        - description: With all members of an Image.
          type: object
          required: [type, name, digest, cached]
          additionalProperties: true
          properties: {type: {const: image}, name: {type: string}, digest: {type: string}, cached: {type: boolean}}
        - type: object
          required: [type, error]
          properties: {type: {const: error}, error: {$ref: "#/components/schemas/Error"}}
    StartProcess:
      description: Give `cmd` or `argv`.
      type: object
      additionalProperties: false
      properties:
        cmd: &command-cmd {type: string, description: A script for /bin/sh -c.}
        argv: &command-argv
          description: A bare name is found on the command's own PATH.
          type: array
          minItems: 1
          items: {type: string}
        env: &command-env {$ref: "#/components/schemas/Environment", description: Overrides the VM's.}
        cwd: &command-cwd {$ref: "#/components/schemas/Path", description: "By default the image's, or /. It may begin with `~`."}
        user: &command-user {$ref: "#/components/schemas/User", description: "By default the image's, or root."}
        service: &command-service {$ref: "#/components/schemas/Service"}
        timeout_ms: &command-timeout-ms
          description: Then every descendant is killed. By default there is no timeout.
          type: integer
          minimum: 1
          maximum: 31622400000
        pty: &command-pty {type: boolean, default: false, description: "A terminal, whose output is all stdout."}
        rows: &command-rows {type: integer, minimum: 1, maximum: 65535, default: 24}
        cols: &command-cols {type: integer, minimum: 1, maximum: 65535, default: 80}
        labels: &command-labels {$ref: "#/components/schemas/Labels", description: "Up to 32 KiB. The audit log leaves them out."}
        stdin_open: {type: boolean, default: true, description: "If false, it reads /dev/null."}
    OpenShell:
      type: object
      additionalProperties: false
      properties:
        env: *command-env
        cwd: *command-cwd
        user: *command-user
        service: *command-service
    Exec:
      description: Give `cmd` or `argv`.
      type: object
      additionalProperties: false
      properties:
        cmd: *command-cmd
        argv: *command-argv
        env: *command-env
        cwd: *command-cwd
        user: *command-user
        service: *command-service
        timeout_ms: *command-timeout-ms
        pty: *command-pty
        rows: *command-rows
        cols: *command-cols
        labels: *command-labels
        detach:
          description: It is listed and logged as a background process, and becomes one if the client hangs up.
          type: boolean
          default: false
        stdin: {type: string}
        stdin_open:
          description: In place of `stdin`, take input through the process's stdin route.
          type: boolean
          default: false
        max_output_bytes:
          description: Of each stream; the rest is dropped. 10 MiB by default, and for events no limit.
          type: integer
          minimum: 0
          maximum: 134217728
        keep:
          description: What stays of output past that limit. `ends` is half of each; events take only `head`.
          type: string
          enum: [head, tail, ends]
          default: head
        shell:
          description: The id of a shell that is to run `cmd`. Then `argv`, `env`, `cwd` and `pty` cannot be given.
          type: string
          minLength: 1
          maxLength: 63
        encoding: {$ref: "#/components/schemas/Encoding", description: Of stdin and the output.}
    ExecResult:
      type: object
      required: [exit_code, signal, timed_out, out_of_memory, duration_ms, truncated, stdout, stderr]
      properties:
        exit_code: &exit-exit-code {type: integer, description: 128 + N after signal N.}
        signal: &exit-signal {type: [integer, "null"]}
        timed_out: &exit-timed-out {type: boolean}
        out_of_memory: &exit-out-of-memory {type: boolean, description: The guest's kernel killed it for memory.}
        duration_ms: &exit-duration-ms {type: integer}
        truncated: &exit-truncated {type: boolean}
        stdout: {type: string}
        stderr: {type: string}
    Event:
      description: The first is `start`, and the last is `exit` or `error`. Skip unknown types.
      oneOf:
        - type: object
          required: [type, id, pid]
          properties: {type: {const: start}, id: {type: string}, pid: {type: integer}}
        - type: object
          required: [type, data]
          properties: {type: {enum: [stdout, stderr]}, data: {type: string}}
        - description: Output of a background process that was overwritten before it was read.
          type: object
          required: [type, bytes]
          properties: {type: {const: dropped}, bytes: {type: integer}}
        - type: object
          required: [type, exit_code, signal, timed_out, out_of_memory, duration_ms, truncated]
          properties:
            type: {const: exit}
            exit_code: *exit-exit-code
            signal: *exit-signal
            timed_out: *exit-timed-out
            out_of_memory: *exit-out-of-memory
            duration_ms: *exit-duration-ms
            truncated: *exit-truncated
        - type: object
          required: [type, error]
          properties: {type: {const: error}, error: {$ref: "#/components/schemas/Error"}}
    Process:
      type: object
      required: [id, pid, command, state, pty, started_at, output_bytes, exit_code, signal,
                 timed_out, out_of_memory, duration_ms, labels]
      properties:
        labels: {$ref: "#/components/schemas/Labels"}
        id: {type: string}
        pid: {type: integer, description: In the guest.}
        command: {type: string, description: The start of its arguments.}
        state: {type: string, enum: [running, exited]}
        pty: {type: boolean}
        started_at: {$ref: "#/components/schemas/Time"}
        output_bytes: {type: integer, description: The offset of its output's end.}
        exit_code: {type: [integer, "null"]}
        signal: {type: [integer, "null"]}
        timed_out: {type: boolean}
        out_of_memory: *exit-out-of-memory
        duration_ms: {type: integer}
    Output:
      type: object
      required: [stdout, stderr, next_offset, dropped_bytes, process]
      properties:
        stdout: {type: string}
        stderr: {type: string}
        next_offset: {type: integer}
        dropped_bytes: {type: integer, description: "From `offset` on, but no longer kept."}
        process: {$ref: "#/components/schemas/Process"}
    TerminalSize:
      type: object
      additionalProperties: false
      required: [rows, cols]
      properties:
        rows: {type: integer, minimum: 1, maximum: 65535}
        cols: {type: integer, minimum: 1, maximum: 65535}
    Entry:
      type: object
      required: [name, type, size, mode, uid, gid, user, group, modified_at, target, xattrs]
      properties:
        name: {type: string}
        type:
          type: string
          enum: [file, directory, symlink, fifo, socket, character_device, block_device]
        size: {type: integer}
        mode: {type: string, description: In octal., examples: ["0644"]}
        uid: {type: integer}
        gid: {type: integer}
        modified_at: {$ref: "#/components/schemas/Time"}
        target: {type: [string, "null"], description: Of a symbolic link.}
        name_base64: {type: string, description: "The exact bytes of `name`. Only there if they are not UTF-8."}
        target_base64: {type: string, description: "The same for `target`."}
        user: {type: string, description: "The name for `uid`, or else that number."}
        group: {type: string, description: "The name for `gid`, or else that number."}
        xattrs:
          description: Its `user.*` attributes that are UTF-8, up to 8 KiB.
          type: object
          additionalProperties: {type: string}
        path: {type: string, description: "From `/stat`: absolute, with no link followed."}
        real_path: {type: string, description: "With `follow`: with every link followed."}
        path_base64: {type: string}
        real_path_base64: {type: string}
    Watch:
      type: object
      required: [id, path]
      properties:
        id: {type: string}
        path: {type: string, description: "Absolute, with no link followed."}
        path_base64: {type: string}
    Changes:
      type: object
      required: [path, events, overflowed]
      properties:
        path: {type: string}
        path_base64: {type: string}
        overflowed: {type: boolean, description: Some changes were lost.}
        events:
          type: array
          items:
            type: object
            required: [type, name]
            properties:
              type:
                description: A move is a `rename` of the old name and a `create` of the new one.
                type: string
                enum: [create, write, remove, rename, chmod]
              name: {type: string, description: "From the watched directory, which is `.` itself."}
              name_base64: {type: string}
    Stats:
      type: object
      required: [time, cpu_percent, memory_bytes, memory_used_bytes, memory_cache_bytes, disk_bytes,
                 disk_used_bytes]
      properties:
        time: {$ref: "#/components/schemas/Time"}
        cpu_percent:
          description: Of all its vCPUs, since the previous call. The first call measures for 100 ms.
          type: number
          minimum: 0
          maximum: 100
        memory_bytes: {type: integer}
        memory_used_bytes: {type: integer, description: What its kernel could not free.}
        memory_cache_bytes: {type: integer}
        disk_bytes: {type: integer, description: Of its root file system.}
        disk_used_bytes: {type: integer}

    Identity: {type: string, description: "A token's id, or `operator`."}
    Key: {type: string, minLength: 1, maxLength: 63}
    Kernel:
      description: What it was booted with. Of an imported snapshot, this is the archive's word.
      type: [object, "null"]
      required: [name, digest]
      properties:
        name: {type: string, description: "`built-in`, or the name of the operator's file."}
        digest: {type: string, description: The file's SHA-256.}
    Rule:
      type: object
      additionalProperties: false
      required: [tool, action]
      properties:
        tool: {type: string, enum: [exec, process, terminal, input, file, read, write, port, user, "*"]}
        match:
          description: "`*` stands for any text, and `?` for one character."
          type: string
          minLength: 1
          maxLength: 1024
          default: "*"
        action: {type: string, enum: [allow, ask, deny]}
        timeout_s: {type: integer, minimum: 1, maximum: 86400, default: 300, description: Of an ask.}
    Rules:
      description: The first that matches wins, and with none the call is allowed. See docs/rules.md.
      type: array
      maxItems: 256
      items: {$ref: "#/components/schemas/Rule"}
    CreateToken:
      type: object
      additionalProperties: false
      properties:
        name: {$ref: "#/components/schemas/Name", description: Unique among live tokens.}
        ttl_s: {type: integer, minimum: 1, maximum: 31622400, default: 86400}
        vm: {type: string, minLength: 1, description: It is given this VM and can make no other.}
        scopes: &token-scopes
          type: array
          items: {type: string, enum: [vms, exec, files, snapshots, images, approve, audit, metrics, ssh, move, all_vms]}
          default: [vms, exec, files, snapshots]
        snapshots: &token-snapshots
          description: Those of others that it may use.
          type: array
          items: {type: string}
        approves: &token-approves
          description: The tokens for whose calls and VMs it answers.
          type: array
          minItems: 1
          items: {type: string}
        quota: {$ref: "#/components/schemas/Quota"}
        ceilings: &token-ceilings
          type: object
          additionalProperties: false
          properties:
            images:
              description: Patterns of the operator's names. By default, built-in images and its own.
              type: array
              items: {type: string}
            hosts: *allow
            secrets: {type: array, items: {type: string}}
        limits: {$ref: "#/components/schemas/Limits", description: For each VM that it creates.}
        rules: {$ref: "#/components/schemas/Rules"}
        end_vms:
          description: When it ends, destroy the VMs that it made or was given.
          type: boolean
          default: false
    Token:
      type: object
      required: [id, name, state, created_at, expires_at, vm, scopes, snapshots, quota, ceilings,
                 limits, rules, end_vms, usage]
      properties:
        token: {type: string, description: "What its bearer sends; only when it is created."}
        id: {type: string}
        name: {type: [string, "null"]}
        state: {type: string, enum: [active, expired, revoked]}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        vm: {type: [string, "null"]}
        scopes: *token-scopes
        snapshots: *token-snapshots
        approves: *token-approves
        quota: {$ref: "#/components/schemas/Quota"}
        ceilings: *token-ceilings
        limits: {$ref: "#/components/schemas/Limits"}
        rules: {$ref: "#/components/schemas/Rules"}
        end_vms: {type: boolean}
        usage:
          description: What it holds now, and what it has used since it was made.
          type: object
          required: [vms, vcpus, memory_mib, disk_mib, snapshot_bytes, image_bytes, vcpu_seconds,
                     memory_mib_seconds, requests, bytes_received, bytes_sent]
          properties:
            vms: &amount {type: integer, minimum: 0}
            vcpus: *amount
            memory_mib: *amount
            disk_mib: *amount
            snapshot_bytes: *amount
            image_bytes: *amount
            vcpu_seconds: {type: number, description: "Of its running and paused VMs, busy or not."}
            memory_mib_seconds: {type: number}
            requests: *amount
            bytes_received: {type: integer, description: In the bodies and tunnels of its requests.}
            bytes_sent: *amount
    Share:
      type: object
      required: [id, vm, creator, port, ports, public, host, created_at, expires_at, key, url]
      properties:
        id: {type: string}
        vm: {type: string}
        creator: {$ref: "#/components/schemas/Identity"}
        port: {type: [integer, "null"], description: Null if it was made with `ports`.}
        ports: *port-ranges
        public: {type: boolean}
        host: {type: [string, "null"]}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {type: [string, "null"], format: date-time}
        key: {type: [string, "null"], description: Null if it is public.}
        url: {type: [string, "null"], description: "Null if no front is known, or if it was made with `ports`."}
    SshKey:
      type: object
      required: [id, name, public_key, fingerprint, comment, created_at]
      properties:
        id: {type: string}
        name: {type: string}
        public_key: {type: string, description: Its type and its base64.}
        fingerprint: {type: string}
        comment: {type: [string, "null"]}
        created_at: {$ref: "#/components/schemas/Time"}
    Approval:
      type: object
      required: [id, state, vm, vm_name, asker, asker_name, created_at, expires_at, tool, subject,
                 user, rule]
      properties:
        id: {type: string}
        state: {type: string, enum: [pending, approved, denied]}
        vm: {type: string}
        vm_name: {type: [string, "null"]}
        asker: {$ref: "#/components/schemas/Identity"}
        asker_name: {type: [string, "null"]}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        tool: {type: string}
        subject: {type: string, description: "The command, path, port or process. A list has 16 KiB of it."}
        user: {type: [string, "null"]}
        rule: {$ref: "#/components/schemas/Rule"}
        call:
          description: The request itself, but for the content of an upload. Not in a list.
          type: object
          required: [method, path, query, body]
          properties:
            method: {type: string}
            path: {type: string}
            query: {type: object}
            body: {type: [object, "null"]}
    LifecycleEvent:
      description: A member that does not apply is absent. Skip unknown types.
      type: object
      required: [seq, time, type, owner]
      properties:
        seq: {type: integer, description: "It grows with each event, also across restarts."}
        host_id: &host-id {type: string, description: From a front with several hosts. Each has its own `seq`.}
        time: {$ref: "#/components/schemas/Time"}
        type:
          type: string
          enum: [vm.created, vm.paused, vm.resumed, vm.suspended, vm.reset, vm.stopped, vm.failed,
                 vm.started, vm.rebooted, vm.held, vm.released, vm.damaged, vm.deleted,
                 vm.network_failed, vm.left, vm.arrived, snapshot.created, snapshot.damaged,
                 snapshot.deleted, image.imported, image.damaged, image.deleted, approval.asked,
                 approval.ended]
        vm: {type: string, description: "The id of the VM, or of the one that took the snapshot."}
        snapshot: {type: string, description: The id of the snapshot.}
        image: {type: string, description: The name of the image.}
        approval: {type: string, description: The id of the approval.}
        name: {type: string, description: "Of the VM or the snapshot that the event is about."}
        owner: {$ref: "#/components/schemas/Identity"}
        reason:
          description: Why a VM stopped, failed, was suspended or has no network, why the daemon deleted something, or how an approval ended.
          type: string
    VmUsage:
      type: object
      required: [vm, time, processor_ms, resident_bytes]
      properties:
        vm: {type: string}
        host_id: *host-id
        time: {$ref: "#/components/schemas/Time"}
        processor_ms: {type: [integer, "null"], description: That its present process has used. Null if it has none.}
        resident_bytes: {type: [integer, "null"], description: Includes what it shares with other VMs.}
        network_events:
          description: The sum of the counts in its network log. Only with the scope `vms`, and if `vms` names one VM.
          type: integer
    AuditType:
      type: string
      enum: [call, command, stream, rule, approval, connection, secret, vm, token, daemon]
    Quota:
      description: On all that a token owns together. In a request, null stands for the default,
        which follows the host's size. A token that shows none of a kind has no such limit.
      type: object
      additionalProperties: false
      properties:
        vms: &part {type: [integer, "null"], minimum: 0}
        vcpus: *part
        memory_mib: *part
        disk_mib: *part
        snapshot_bytes: *part
        image_bytes: *part
        requests_per_s: {type: [integer, "null"], minimum: 1, maximum: 1000000}
        connections:
          description: Requests, streams and tunnels under way. The default is at most a quarter
            of the limit `token_connections`.
          type: [integer, "null"]
          minimum: 1
          maximum: 4096
    AuditRecord:
      description: docs/audit.md has the members of each type. Skip unknown types.
      type: object
      required: [seq, version, time, type, actor]
      additionalProperties: true
      properties:
        seq: {type: integer}
        host_id: *host-id
        version: {type: integer}
        time: {$ref: "#/components/schemas/Time"}
        type: {type: string}
        actor: {type: [string, "null"], description: "An identity, `guest` or `daemon`; null without a valid token."}
        actor_name: {type: string}
        narrowed: {type: string, enum: [token, share, signature, ssh, volume], description: How the actor's rights were lent.}
        narrowed_by: {type: string, description: The id of the share or the SSH key.}
        vm: {type: string}
        vm_name: {type: string}
        owner: {$ref: "#/components/schemas/Identity"}
    InventoryItem:
      type: object
      required: [kind, id, name, owner, owner_name, labels, created_at, image, image_digest, kernel,
                 vcpus, memory_mib, disk_mib, policy]
      properties:
        kind: {type: string, enum: [vm, snapshot]}
        id: {type: string}
        name: {type: [string, "null"]}
        owner: {$ref: "#/components/schemas/Identity"}
        owner_name: {type: [string, "null"]}
        labels: {$ref: "#/components/schemas/Labels"}
        created_at: {$ref: "#/components/schemas/Time"}
        image: *machine-image
        image_digest: *machine-image-digest
        kernel: {$ref: "#/components/schemas/Kernel"}
        vcpus: *machine-vcpus
        memory_mib: *machine-memory-mib
        disk_mib: *machine-disk-mib
        policy:
          description: A VM's, or what is imposed with a snapshot.
          type: object
          properties:
            network: {$ref: "#/components/schemas/ShownNetwork"}
            rules: {$ref: "#/components/schemas/Rules"}
            imposed: *imposed
        bytes: {type: integer, description: Of a snapshot.}
        state: {type: string, description: "Of a VM, as are the rest."}
        processor_ms: {type: [integer, "null"], description: That its present process has used.}
        resident_bytes: {type: [integer, "null"]}
