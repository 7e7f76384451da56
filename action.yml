name: mcp-conform
description: Check a Model Context Protocol server, and publish the findings as annotations and a job summary.
branding:
  icon: check-circle
  color: blue

# An input that is left out comes from mcp-conform.toml, as does every other option.
inputs:
  cmd:
    description: The command that starts the server. No shell is used.
  url:
    description: Test over HTTP. With `cmd`, the server is started first.
  call:
    description: Tools to call outside the sandbox besides the read-only ones, one glob on each line, or `all` or `none`.
  fail-on:
    description: The least severity that fails the step, `error`, `warning` or `advice`.
  baseline:
    description: A file of known findings, which don't fail the step.
  report:
    description: Reports to write, one path on each line, each in the format of its extension.
  config:
    description: The file of options, if it is not mcp-conform.toml.
  working-directory:
    description: Where to run.
    default: .
  binary:
    description: An mcp-conform that is installed already. Without it, this action's source is built and cached.

outputs:
  verdict:
    description: "`pass`, `fail` or `untested`."
    value: ${{ steps.check.outputs.verdict }}

runs:
  using: composite
  steps:
    - id: source
      name: Identify the source
      if: inputs.binary == ''
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        hash=$(find Cargo.toml Cargo.lock src suite -type f | sort |
          while read -r file; do git hash-object --stdin <"$file"; done | git hash-object --stdin)
        echo "key=mcp-conform-$RUNNER_OS-${ImageOS:-}-$RUNNER_ARCH-$hash" >>"$GITHUB_OUTPUT"

    - id: cache
      if: inputs.binary == ''
      uses: actions/cache/restore@v5
      with:
        key: ${{ steps.source.outputs.key }}
        path: ${{ runner.temp }}/mcp-conform

    - id: build
      name: Build mcp-conform
      if: inputs.binary == '' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: |
        # Away from the repository, whose own toolchain and Cargo settings are not meant for this.
        cd "$RUNNER_TEMP"
        cargo install --locked --path "$GITHUB_ACTION_PATH" --root mcp-conform --target-dir mcp-conform-build

    # Saved now, so that it is kept when the check fails too.
    - if: steps.build.outcome == 'success'
      uses: actions/cache/save@v5
      with:
        key: ${{ steps.source.outputs.key }}
        path: ${{ runner.temp }}/mcp-conform

    # Ubuntu refuses the sandbox its namespaces. A hosted runner is thrown away after the job;
    # the settings of any other machine are its owner's.
    - id: namespaces
      name: Allow the sandbox
      if: runner.os == 'Linux' && runner.environment == 'github-hosted'
      shell: bash
      run: |
        setting=kernel.apparmor_restrict_unprivileged_userns
        if [[ $(sysctl -n "$setting" 2>/dev/null) == 1 ]]; then
          sudo -n sysctl -w "$setting=0" || echo "User namespaces stay restricted."
        fi

    - id: check
      name: Check the server
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_BINARY: ${{ inputs.binary }}
        INPUT_CMD: ${{ inputs.cmd }}
        INPUT_URL: ${{ inputs.url }}
        INPUT_CALL: ${{ inputs.call }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_REPORT: ${{ inputs.report }}
        INPUT_CONFIG: ${{ inputs.config }}
      run: |
        command=("${INPUT_BINARY:-$RUNNER_TEMP/mcp-conform/bin/mcp-conform}")
        each_line() {
          while read -r value; do
            [[ -z $value ]] || command+=("$1=$value")
          done <<<"${2//$'\r'/}"
        }
        [[ -z $INPUT_CMD ]] || command+=("--cmd=$INPUT_CMD")
        each_line --url "$INPUT_URL"
        each_line --call "$INPUT_CALL"
        each_line --fail-on "$INPUT_FAIL_ON"
        each_line --baseline "$INPUT_BASELINE"
        each_line --report "$INPUT_REPORT"
        each_line --config "$INPUT_CONFIG"

        status=0
        # Git Bash on Windows would rewrite arguments that look like paths.
        MSYS2_ARG_CONV_EXCL='*' "${command[@]}" || status=$?
        verdicts=(pass fail)
        echo "verdict=${verdicts[status]:-untested}" >>"$GITHUB_OUTPUT"
        exit "$status"
