package coll

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// jobVariables are those from which the launchers' job names are made.
var jobVariables = strings.Fields(`TORCHELASTIC_RUN_ID TORCHELASTIC_ERROR_FILE MASTER_PORT PMIX_NAMESPACE OMPI_MCA_ess_base_jobid
	PMIX_SERVER_URI2 PMI_FD PMI_JOBID PMI_SPAWNED SLURM_JOB_ID SLURM_JOBID SLURM_STEP_ID SLURM_STEPID`)

func identityIn(t *testing.T, environment string) (identity, error) {
	for variable := range strings.FieldsSeq(environment) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	o, err := newOrigin(newJoinConfig(nil))
	return o.identity, err
}

func TestLaunchers(t *testing.T) {
	const (
		onHost = "@"
		torch  = "RANK=1 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=run MASTER_PORT=29500 "
		mpi    = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 PMIX_NAMESPACE=ns "
		slurm  = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=6 SLURM_JOB_ID=77 SLURM_STEP_ID=0 "
	)
	for name, c := range map[string]struct {
		environment string
		want        identity
	}{
		"weft run":                {"WEFT_RANK=1 WEFT_SIZE=2 WEFT_JOB=j", identity{1, 2, "j", onHost}},
		"weft run under srun":     {slurm + "SLURM_STEP_NUM_NODES=6 WEFT_RANK=0 WEFT_SIZE=2 WEFT_JOB=j", identity{0, 2, "j", onHost}},
		"torchrun":                {torch + "LOCAL_WORLD_SIZE=4 MASTER_ADDR=node0", identity{1, 4, "run.29500", onHost}},
		"torchrun on two hosts":   {torch + "LOCAL_WORLD_SIZE=2 MASTER_ADDR=node0", identity{1, 4, "run.29500", "node0:29501"}},
		"torchrun under srun":     {torch + slurm + "LOCAL_WORLD_SIZE=2 MASTER_ADDR=fd00::1", identity{1, 4, "run.29500", "[fd00::1]:29501"}},
		"a loopback master":       {torch + "MASTER_ADDR=localhost", identity{1, 4, "run.29500", onHost}},
		"a remote master":         {torch + "MASTER_ADDR=node0", identity{1, 4, "run.29500", "node0:29501"}},
		"Open MPI":                {mpi + "OMPI_COMM_WORLD_LOCAL_SIZE=3", identity{2, 3, "ns", onHost}},
		"Open MPI with a root":    {mpi + "OMPI_COMM_WORLD_LOCAL_SIZE=1 WEFT_ROOT=n:1 WEFT_JOB=j", identity{2, 3, "j", "n:1"}},
		"MPICH":                   {"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2 WEFT_JOB=j", identity{1, 2, "j", onHost}},
		"srun with PMI":           {slurm + "PMI_RANK=5 PMI_SIZE=6 SLURM_STEP_NUM_NODES=1", identity{5, 6, "77.0", onHost}},
		"a rank copied from srun": {slurm + "WEFT_RANK=5 WEFT_SIZE=6", identity{5, 6, "77.0", onHost}},
		"a script for PyTorch":    {"RANK=1 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=7", identity{1, 2, "7", onHost}},
		"a root and no name":      {"WEFT_RANK=1 WEFT_SIZE=2 WEFT_ROOT=n:1", identity{1, 2, "", "n:1"}},
		"one rank and no name":    {"WEFT_RANK=0 WEFT_SIZE=1", identity{0, 1, "", onHost}},
		"srun":                    {slurm + "SLURM_STEP_NUM_NODES=1", identity{5, 6, "77.0", onHost}},
	} {
		t.Run(name, func(t *testing.T) {
			id, err := identityIn(t, c.environment)
			require.NoError(t, err)
			if id.meetsOnHost() {
				id.root = onHost
			}
			assert.Equal(t, c.want, id)
		})
	}
}

func TestBadEnvironmentNamesTheFix(t *testing.T) {
	for environment, want := range map[string]string{
		"":                                      "weft run -n N",
		"SLURM_PROCID=0 SLURM_NTASKS=4":         "weft run -n N", // a batch script, outside srun
		"WEFT_RANK=0":                           "set both WEFT_RANK and WEFT_SIZE",
		"WEFT_RANK=2 WEFT_SIZE=2":               "a job of size 2 has no rank 2",
		"WEFT_RANK=x WEFT_SIZE=2":               "WEFT_RANK",
		"RANK=one WORLD_SIZE=2":                 `RANK="one"`,
		"WEFT_RANK=0 WEFT_SIZE=2 WEFT_ROOT=n":   "is not a host:port",
		"WEFT_RANK=0 WEFT_SIZE=2 WEFT_ROOT=n:0": "is not a host:port",
		"SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2": "set WEFT_ROOT",
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=n MASTER_PORT=65535":          "has no port above it",
	} {
		t.Run(environment, func(t *testing.T) {
			_, err := identityIn(t, environment)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestAJobWithoutANameIsRefused(t *testing.T) {
	const step = " SLURM_JOB_ID=77 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1"
	for _, environment := range []string{
		"WEFT_RANK=0 WEFT_SIZE=2",
		"WEFT_RANK=0 WEFT_SIZE=2" + step,
		"WEFT_RANK=0 WEFT_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=29500",
		"RANK=0 WORLD_SIZE=2",
		"RANK=0 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none",
		"OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2",
		"PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2",
		"PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2 PMI_FD=987",
		"PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2" + step,
		"PMI_RANK=0 PMI_SIZE=2 PMI_JOBID=parent PMI_SPAWNED=1",
		"SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=77",
		"JOB_COMPLETION_INDEX=0 WEFT_SIZE=2 MASTER_ADDR=localhost",
	} {
		t.Run(environment, func(t *testing.T) {
			_, err := identityIn(t, environment)
			assert.ErrorContains(t, err, "set WEFT_JOB")
		})
	}
}

func TestGrowNeedsAName(t *testing.T) {
	c, err := Join(testContext(t), WithRank(0, 1))
	require.NoError(t, err)
	_, err = adopt(t, c).Grow(testContext(t), 1)
	assert.ErrorContains(t, err, "set WEFT_JOB")
}

// #JOB and #RANK in a value stand for the job's number and the rank.
func TestRanksMeetOnlyTheirOwnJob(t *testing.T) {
	const slurm = " SLURM_PROCID=#RANK SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1 SLURM_JOB_ID=77 SLURM_STEP_ID=#JOB"
	for name, environment := range map[string]string{
		"torchrun's defaults": "RANK=#RANK WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none MASTER_PORT=29500 " +
			"TORCHELASTIC_ERROR_FILE=/logs/none_#JOB/attempt_0/#RANK/error.json",
		"Open MPI in containers": "OMPI_COMM_WORLD_RANK=#RANK OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2 " +
			"PMIX_NAMESPACE=prterun-pod-1@1 PMIX_SERVER_URI2=tcp4://127.0.0.1:400#JOB",
		"steps of an allocation":  slurm,
		"RANK copied from a step": "RANK=#RANK WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=29500" + slurm,
	} {
		t.Run(name, func(t *testing.T) {
			rootOf := func(job, rank string) string {
				id, err := identityIn(t, strings.NewReplacer("#JOB", job, "#RANK", rank).Replace(environment))
				require.NoError(t, err)
				return id.root
			}
			assert.Equal(t, rootOf("1", "0"), rootOf("1", "1"))
			assert.NotEqual(t, rootOf("1", "0"), rootOf("2", "1"))
		})
	}
}

func TestOptionsOverrideTheEnvironment(t *testing.T) {
	t.Setenv("WEFT_RANK", "3")
	t.Setenv("WEFT_SIZE", "8")
	assert.Equal(t, 1, joinGroup(t, 1)[0].Size())
}

func TestRootListensOnEveryAddressUnlessLoopback(t *testing.T) {
	for root, want := range map[string]string{"node0:7": ":7", "10.0.0.1:7": ":7", "127.0.0.1:7": "127.0.0.1:7", "[::1]:7": "[::1]:7", "@x": "@x"} {
		assert.Equal(t, want, (&identity{root: root}).listenAddress())
	}
}

// A launcher's variables fit only those ranks that repeat its rank and size.
func TestOwnRanksMeetAtARootWhateverStartedThem(t *testing.T) {
	for variable := range strings.FieldsSeq("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=77 SLURM_STEP_ID=0") {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	ctx, root := testContext(t), WithRoot(freeRoot(t))
	for _, err := range inParallel(2, func(rank int) error {
		c, err := Join(ctx, root, WithRank(rank, 2))
		adopt(t, c)
		return err
	}) {
		assert.NoError(t, err)
	}
}

func TestTwoLaunchesDoNotMeetAtOneRoot(t *testing.T) {
	root := freeRoot(t)
	rankOfStep := func(n string) origin {
		_, err := identityIn(t, "SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=77 WEFT_SIZE=2 WEFT_ROOT="+root+" WEFT_RANK="+n+" SLURM_PROCID="+n+" SLURM_STEP_ID="+n)
		require.NoError(t, err)
		o, err := newOrigin(newJoinConfig(nil))
		require.NoError(t, err)
		return o
	}
	host, guest := rankOfStep("0"), rankOfStep("1")
	ctx := newExpiring(t)
	hosted := inBackground(func() error {
		_, err := host.join(ctx)
		return err
	})
	c, err := guest.join(ctx)
	adopt(t, c)
	assert.ErrorIs(t, err, ErrMismatch)
	ctx.expire()
	assert.Error(t, hosted())
}
