{{- $agent := .Values.agent -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: headroom-agent
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: headroom-agent
    {{- include "headroom.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: headroom-agent
  # Two agents must never overlap on a node. Limits stay in place between them.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: headroom-agent
        # The agent is never batch work, whatever its namespace's default.
        headroom.dev/qos: none
        {{- include "headroom.labels" . | nindent 8 }}
      {{- with $agent.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: headroom-agent
      priorityClassName: {{ $agent.priorityClassName | quote }}
      # Pods' threads and network namespaces are reached by their ids on the node.
      hostPID: true
      {{- include "headroom.agentNodes" . | nindent 6 }}
      tolerations: {{- toYaml $agent.tolerations | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "headroom.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --node-name=$(NODE_NAME)
            - --namespace={{ .Release.Namespace }}
            - --listen=:{{ $agent.port }}
            - --records-listen=127.0.0.1:{{ eq (int $agent.port) 9754 | ternary 9755 9754 }}
            - --log-level={{ $agent.logLevel }}
            - --state-dir={{ $agent.stateDir }}
            - --cgroup-root=/host/cgroup
            - --kubepods-cgroup={{ $agent.kubepodsCgroup }}
            - --kubelet-dir=/host/kubelet
            - --sys-root=/host/sys
            - --driver-root=/proc/1/root
            - --device-plugin-dir=/host/device-plugins
            - --cdi-dir=/host/cdi
            - --nri-socket={{ if $agent.nriDir }}/host/nri/nri.sock{{ end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            # The loop is one goroutine; a P for each of the node's CPUs only costs memory.
            - name: GOMAXPROCS
              value: "2"
          ports:
            - name: metrics
              containerPort: {{ $agent.port }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            # The kubelet counts failures across restarts, so it could kill a starting agent for its predecessors'.
            initialDelaySeconds: 15
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cgroup, mountPath: /host/cgroup}
            - {name: sys, mountPath: /host/sys}
            - {name: device-plugins, mountPath: /host/device-plugins}
            - {name: cdi, mountPath: /host/cdi}
            - {name: state, mountPath: {{ $agent.stateDir | quote }}}
            # Propagation lets the node unmount other pods' volumes below this folder.
            - {name: kubelet, mountPath: /host/kubelet, readOnly: true, mountPropagation: HostToContainer}
            {{- if $agent.nriDir }}
            - {name: nri, mountPath: /host/nri}
            {{- end }}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # The pod's own /sys shows neither the node's NICs nor resctrl.
        - name: sys
          hostPath: {path: /sys, type: Directory}
        # The kubelet uses this path whatever its root folder.
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: {{ $agent.stateDir | quote }}, type: DirectoryOrCreate}
        - name: kubelet
          hostPath: {path: {{ $agent.kubeletDir | quote }}, type: Directory}
        {{- if $agent.nriDir }}
        # The folder, not the socket, which the runtime makes anew at each start.
        - name: nri
          hostPath: {path: {{ $agent.nriDir | quote }}, type: DirectoryOrCreate}
        {{- end }}
