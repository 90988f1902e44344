package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
)

func trialCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use: "trial pod [NAMESPACE/]NAME", ValidArgsFunction: k.podWords,
		Short: "Measure by experiment what batch work costs a pod",
		Long: "Measure by experiment what batch work costs a pod. The batch pods on its node are held down in short\n" +
			"random turns, so they lose most of their time while it runs. Interrupt it to end it at once.",
	}
	length := cmd.Flags().Duration("duration", 3*time.Minute, "the longest that the trial runs, from 24s to 15m")
	turn := cmd.Flags().Duration("turn", 3*time.Second, "the length of a turn, from 2s to 20s")
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		namespace, name, err := k.pod(args)
		switch {
		case err != nil:
			return err
		case *length < 24*time.Second || *length > 15*time.Minute:
			return fmt.Errorf("--duration: %v is not from 24s to 15m", *length)
		case *turn < 2*time.Second || *turn > 20*time.Second || *turn%time.Second != 0:
			return fmt.Errorf("--turn: %v is not a whole number of seconds from 2s to 20s", *turn)
		}
		c, err := k.connect()
		if err != nil {
			return err
		}
		pod, err := c.CoreV1().Pods(namespace).Get(cmd.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("the pod %s/%s is %s, not Running", namespace, name, pod.Status.Phase)
		}
		trial := newTrial(pod, *length, *turn)
		var names map[string]string
		err = c.RunTrial(cmd.Context(), trial, func() {
			// A suspect may be gone by the end.
			names = c.NamesByAlias(cmd.Context(), trial)
			cmd.PrintErrf("Holding batch work on %s down in turns of %v, for up to %v.\n",
				pod.Spec.NodeName, *turn, *length)
		})
		switch {
		case err != nil && cmd.Context().Err() != nil:
			return errors.Join(errors.New("the trial was interrupted"), err)
		case err != nil:
			return err
		case trial.Status.Phase == api.TrialFailed:
			return errors.New("the trial has no result: " + trial.Status.Message)
		}
		reveal(&trial.Status, names)
		return emit(cmd, output, trial.Status, func(s *screen) { drawTrial(s, trial.Status) })
	}
	return cmd
}

// newTrial is owned by the pod, so that one that a killed command leaves behind goes with it.
func newTrial(pod *corev1.Pod, length, turn time.Duration) *api.Trial {
	return &api.Trial{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, GenerateName: "trial-",
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
		},
		Spec: api.TrialSpec{
			PodName: pod.Name, NodeName: pod.Spec.NodeName,
			Seconds: int32(length.Seconds()), TurnSeconds: int32(turn.Seconds()),
		},
	}
}

func reveal(status *api.TrialStatus, namesByAlias map[string]string) {
	status.Culprit = cmp.Or(namesByAlias[status.Culprit], status.Culprit)
	for i, suspect := range status.Suspects {
		status.Suspects[i].Pod = cmp.Or(namesByAlias[suspect.Pod], suspect.Pod)
	}
}

func drawTrial(s *screen, t api.TrialStatus) {
	verdicts := map[api.TrialVerdict]string{
		api.VerdictHarm: "Harm", api.VerdictNoHarm: "No harm", api.VerdictCannotTell: "Cannot tell",
	}
	s.line("Verdict:  %s: %s", verdicts[t.Verdict], t.Message)
	if t.Harm == nil || t.Held == nil {
		return
	}
	s.line("Measure:  %s, over %d rounds", t.Measure, t.Rounds)
	s.line("Held:     %v with batch work held down", t.Held.Duration)
	s.line("Free:     %s with it free (95%% confidence: %s)", signed(t.Harm.Estimate), interval(*t.Harm))
	if t.Culprit != "" {
		s.line("Culprit:  %s", t.Culprit)
	} else if t.Verdict == api.VerdictHarm {
		s.line("Culprit:  no one pod stands out")
	}
	if len(t.Suspects) == 0 {
		return
	}
	rows := [][]string{{"BATCH POD", "ADDS BY ITSELF", "95% CONFIDENCE"}}
	for _, suspect := range t.Suspects {
		rows = append(rows, []string{suspect.Pod, signed(suspect.Harm.Estimate), interval(suspect.Harm)})
	}
	s.line("")
	s.table(rows)
}

func signed(d metav1.Duration) string {
	if d.Duration < 0 {
		return d.Duration.String()
	}
	return "+" + d.Duration.String()
}

func interval(d api.Difference) string { return signed(d.Low) + " to " + signed(d.High) }
