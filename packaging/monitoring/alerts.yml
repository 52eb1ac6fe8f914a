# Prometheus rules for daemons and fronts that are scraped under the job name `cuzk`, every 15 s or more often.
groups:
  - name: cuzk
    rules:
      - alert: CuzkDown
        expr: up{job="cuzk"} == 0 or absent(up{job="cuzk"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "cuzk does not answer on {{ $labels.instance }}. See `journalctl -u cuzk-daemon`."

      # An average, since a daemon that keeps restarting is never unready for long.
      - alert: CuzkNotReady
        expr: avg_over_time(cuzk_ready[10m]) < 0.5 and cuzk_ready == 0 unless cuzk_drained == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "cuzk cannot prove on {{ $labels.instance }}. Its /readyz says why."

      - alert: CuzkCrashed
        expr: cuzk_last_exit_unclean == 1 and cuzk_uptime_seconds < 3600
        labels: { severity: critical }
        annotations:
          summary: "cuzk has crashed or failed on {{ $labels.instance }}, and the calls under way with it."

      - alert: CuzkRestarting
        expr: resets(cuzk_uptime_seconds[15m]) > 2
        labels: { severity: critical }
        annotations:
          summary: "cuzk keeps restarting on {{ $labels.instance }}, and each crash fails the calls under way."

      - alert: CuzkCardFault
        expr: increase(cuzk_device_faults_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} has failed, hung or returned an invalid proof."

      - alert: CuzkCardOutOfService
        expr: cuzk_device_in_service == 0 unless cuzk_device_drained == 1
        labels: { severity: critical }
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} is missing or gets no work."

      - alert: CuzkNoCard
        expr: cuzk_device_in_service{device=~"(.+/)?cpu"}
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} proves on {{ $labels.device }}, which is too slow for a deadline."

      - alert: CuzkNoWorker
        expr: cuzk_fleet_workers == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The front on {{ $labels.instance }} has no worker."

      # A worker that restarts is back sooner.
      - alert: CuzkWorkersLost
        expr: cuzk_fleet_workers < max_over_time(cuzk_fleet_workers[1d])
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The front on {{ $labels.instance }} has only {{ $value }} workers, and had more in the last day."

      - alert: CuzkPostFailed
        expr: increase(cuzk_proofs_failed{proof_kind=~"window_post|winning_post"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.proof_kind }} has failed on {{ $labels.instance }}. Its status page has the cause."

      # A call whose message never arrived whole has no kind, and may have been a PoSt.
      - alert: CuzkPostRefused
        expr: increase(cuzk_refusals_total{proof_kind=~"window_post|winning_post|unknown"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has refused a call of kind {{ $labels.proof_kind }}: {{ $labels.reason }}."

      - alert: CuzkPostGivenUp
        expr: increase(cuzk_calls_given_up_total{proof_kind=~"window_post|winning_post"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A caller of {{ $labels.instance }} has stopped waiting for a {{ $labels.proof_kind }}."

      # A deadline is open for 30 minutes, and a block is due in 30 seconds.
      - alert: CuzkPostLate
        expr: >-
          cuzk_oldest_job_age_seconds{proof_kind="window_post"} > 600
          or cuzk_oldest_job_age_seconds{proof_kind="winning_post"} > 8
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.proof_kind }} on {{ $labels.instance }} is still not proved."

      # One that is slow but ends between two scrapes shows only here. Prometheus 3 writes the bound as 8.0.
      - alert: CuzkWinningPostSlow
        expr: >-
          increase(cuzk_proof_duration_seconds_count{proof_kind="winning_post"}[15m])
          > ignoring (le) increase(cuzk_proof_duration_seconds_bucket{proof_kind="winning_post", le=~"8|8.0"}[15m])
        labels: { severity: critical }
        annotations:
          summary: "A WinningPoSt on {{ $labels.instance }} took more than 8 s."

      - alert: CuzkPostCallsWait
        expr: cuzk_waiting_calls{lane=~"deadline|express"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "PoSts are waiting to get into the queue of {{ $labels.instance }}."

      # A front needs a moment to hear of its workers.
      - alert: CuzkPostKeyUnusable
        expr: cuzk_key_unusable{circuit=~"(wpost|winning)-.*"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use the key of {{ $labels.circuit }}. Its log, or its workers', says why."

      - alert: CuzkKeyUnusable
        expr: cuzk_key_unusable{circuit!~"(wpost|winning)-.*"} == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use the key of {{ $labels.circuit }}. Its log, or its workers', says why."

      - alert: CuzkDevKeysAllowed
        expr: cuzk_dev_keys_allowed == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not check its keys, and the chain refuses proofs made with other ones."

      # One whose disk was only slow is tried again sooner.
      - alert: CuzkDerivedKeySetAside
        expr: cuzk_derived_key_set_aside == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} proves {{ $labels.circuit }} without its derived key. Its log, or its workers', says why."

      - alert: CuzkDrained
        expr: cuzk_drained == 1 or cuzk_device_drained == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }}, or a card of it, has been drained for an hour."

      - alert: CuzkSealingFailed
        expr: increase(cuzk_proofs_failed{proof_kind=~"porep_c2|snap_update"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.proof_kind }} has failed on {{ $labels.instance }}. Its status page has the cause."

      # Curio gives up after 30 minutes by default.
      - alert: CuzkSealingLate
        expr: cuzk_oldest_job_age_seconds{proof_kind=~"porep_c2|snap_update"} > 1200
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.proof_kind }} on {{ $labels.instance }} has waited for 20 minutes."
