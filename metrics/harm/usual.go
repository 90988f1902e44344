package harm

// raisedFrom is the part of the way from the usual level to the threshold at which a level counts as raised.
const raisedFrom = 0.3

// usual is what one level of one pod is known to be when nothing is wrong.
type usual struct {
	level Level
	known bool
}

// tolerance says how far a level may rise: by least, or by a part of its usual level if that is more.
type tolerance struct{ least, part Level }

func (u *usual) threshold(t tolerance) Level { return u.level + max(t.least, t.part*u.level) }

func (u *usual) isRaised(level Level, t tolerance) bool {
	return level >= u.level+raisedFrom*(u.threshold(t)-u.level)
}

// learn moves towards a reading: soon if that is lower, and hardly at all while batch work is blamed.
// blamed is empty unless the second is bad.
func (u *usual) learn(level Level, blamed Cause) {
	var seconds Level
	switch {
	case level < u.level:
		seconds = 30
	case blamed == "":
		seconds = 60
	case blamed == Batch:
		seconds = 3600
	default:
		seconds = 600
	}
	u.level += (level - u.level) / seconds
}
