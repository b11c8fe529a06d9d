apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefold
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8787"
    spec:
      enableServiceLinks: false  # or the Service would set PREFOLD_PORT=tcp://...
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 320  # the pause before stopping, PREFOLD_GRACE, and time to flush
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: prefold}
      containers:
        - name: prefold
          image: prefold
          ports:
            - {name: http, containerPort: 8787}
          envFrom:
            - secretRef: {name: prefold}  # the provider keys that the policy names
          env:
            # Named one by one, so that a pod cannot start without them and keep its revocations to itself.
            - name: PREFOLD_REDIS
              valueFrom: {secretKeyRef: {name: prefold, key: PREFOLD_REDIS}}
            - name: PREFOLD_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: prefold, key: PREFOLD_ADMIN_TOKEN}}
            - {name: PREFOLD_POLICY, value: /etc/prefold/policy.yaml}
            - {name: PREFOLD_GRACE, value: "300"}
            - {name: PREFOLD_MEMO_MIB, value: "512"}
            - {name: PREFOLD_MAX_IN_FLIGHT_MIB, value: "256"}
          resources:  # one worker uses one core. No CPU limit: throttling would stall every open stream
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 10}  # until no load balancer sends new requests here
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/prefold, readOnly: true}  # with a subPath it would never be updated
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: policy, configMap: {name: prefold-policy}}
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
