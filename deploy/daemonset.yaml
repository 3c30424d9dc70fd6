# Profiles every Ruby of each node into its /var/lib/rbsample. Set the image, and then:
#
#   kubectl apply -f daemonset.yaml
#
# To send profiles to Pyroscope, add --upload=URL and --label=host=$(NODE_NAME) to the arguments.
apiVersion: v1
kind: Namespace
metadata:
  name: rbsample
  labels:
    pod-security.kubernetes.io/enforce: privileged # the lower levels forbid hostPID and SYS_PTRACE
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rbsample
  namespace: rbsample
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rbsample}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rbsample}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: rbsample
          image: registry.example.com/rbsample
          args: [agent, --dir=/var/lib/rbsample, "--metrics=0.0.0.0:9464"]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: XDG_CACHE_HOME, value: /tmp}
          envFrom:
            - secretRef: {name: pyroscope, optional: true}
          ports:
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: 25m, memory: 200Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined} # the default one lets it read only its own kind
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, DAC_READ_SEARCH, SYS_NICE]
          volumeMounts:
            - {name: recordings, mountPath: /var/lib/rbsample}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: recordings
          hostPath: {path: /var/lib/rbsample, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
