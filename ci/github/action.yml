name: hermetic build
description: Builds a hermetic project, and keeps its results and toolchains in the workflow's cache.

inputs:
  jobs:
    description: Which jobs to build, as words for `hermetic build` (steps, --only, --lock, --set). Empty for all.
    default: ''
  flags:
    description: Other words for `hermetic build`, such as --keep-going or --executor URL.
    default: ''
  working-directory:
    description: The folder of hermetic.toml.
    default: .
  remote-cache:
    description: A shared cache, to use in place of the workflow's cache. Add --push to `flags` to write to it.
    default: ''
  cache:
    description: Whether to use the workflow's cache. Turn it off on a runner that keeps its disk.
    default: 'true'
  max-results-mb:
    description: Older results are dropped when those in the workflow's cache pass this size.
    default: '2000'
  allow-namespaces:
    description: >-
      Whether to lift Ubuntu 24.04's restriction on user namespaces, for the whole runner, with sudo.
      `auto` does so on GitHub's own runners only.
    default: auto

outputs:
  out:
    description: The output folder.
    value: ${{ steps.build.outputs.out }}
  receipt:
    description: The receipt in it.
    value: ${{ steps.build.outputs.receipt }}

# Inputs reach the script as variables, never as part of a command line.
runs:
  using: composite
  steps:
    - id: survey
      shell: bash
      run: '"$GITHUB_ACTION_PATH/steps" survey'
    - if: steps.survey.outputs.program-key != ''
      id: program
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/hermetic/program
        key: hermetic-program-${{ steps.survey.outputs.program-key }}
    - if: steps.survey.outputs.program-key != ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/steps" install'
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
    - if: steps.survey.outputs.program-key != '' && steps.program.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/hermetic/program
        key: hermetic-program-${{ steps.survey.outputs.program-key }}

    - shell: bash
      run: '"$GITHUB_ACTION_PATH/steps" allow-namespaces'
      env:
        INPUT_ALLOW_NAMESPACES: ${{ inputs.allow-namespaces }}

    - if: inputs.cache == 'true' && inputs.remote-cache == '' && env.HERMETIC_REMOTE_CACHE == ''
      id: keys
      shell: bash
      run: '"$GITHUB_ACTION_PATH/steps" keys'
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_JOBS: ${{ inputs.jobs }}
    - if: steps.keys.outcome == 'success'
      id: results
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/hermetic/results
        key: hermetic-results-${{ steps.keys.outputs.toolchains }}-${{ steps.keys.outputs.results }}
        restore-keys: hermetic-results-${{ steps.keys.outputs.toolchains }}-

    # With every result at hand, no toolchain is needed.
    - if: steps.keys.outcome == 'success' && steps.results.outputs.cache-hit != 'true'
      id: toolchains
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/hermetic/cache
        key: hermetic-toolchains-${{ steps.keys.outputs.toolchains }}
    - if: steps.toolchains.outcome == 'success' && steps.toolchains.outputs.cache-hit != 'true'
      id: fetch
      shell: bash
      run: '"$GITHUB_ACTION_PATH/steps" fetch'
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_JOBS: ${{ inputs.jobs }}
    - if: steps.fetch.outcome == 'success'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/hermetic/cache
        key: hermetic-toolchains-${{ steps.keys.outputs.toolchains }}

    - id: build
      shell: bash
      run: '"$GITHUB_ACTION_PATH/steps" build'
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_JOBS: ${{ inputs.jobs }}
        INPUT_FLAGS: ${{ inputs.flags }}
        INPUT_REMOTE_CACHE: ${{ inputs.remote-cache }}
        INPUT_MAX_RESULTS_MB: ${{ inputs.max-results-mb }}
        USES_CACHE: ${{ steps.keys.outcome == 'success' }}
        HAS_ALL_RESULTS: ${{ steps.results.outputs.cache-hit }}
    - if: steps.keys.outcome == 'success' && steps.results.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/hermetic/results
        key: hermetic-results-${{ steps.keys.outputs.toolchains }}-${{ steps.keys.outputs.results }}
