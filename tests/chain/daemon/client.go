package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	reflection "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

const service protoreflect.FullName = "cuzk.v1.ProvingEngine"

// Kind is a value of the protocol's ProofKind.
type Kind string

// The four kinds of proof.
const (
	PoRep       Kind = "POREP_SEAL_COMMIT"
	Snap        Kind = "SNAP_DEALS_UPDATE"
	WindowPoSt  Kind = "WINDOW_POST_PARTITION"
	WinningPoSt Kind = "WINNING_POST"
)

// Request is the protocol's SubmitProofRequest.
type Request struct {
	ID              string   `json:"request_id"`
	Kind            Kind     `json:"proof_kind"`
	SectorSize      uint64   `json:"sector_size"`
	RegisteredProof int64    `json:"registered_proof"`
	Priority        string   `json:"priority"`
	VanillaProof    []byte   `json:"vanilla_proof"`
	VanillaProofs   [][]byte `json:"vanilla_proofs"`
	SectorNumber    uint64   `json:"sector_number"`
	MinerID         uint64   `json:"miner_id"`
	Randomness      []byte   `json:"randomness"`
	CommROld        []byte   `json:"comm_r_old"`
	CommRNew        []byte   `json:"comm_r_new"`
	CommDNew        []byte   `json:"comm_d_new"`
}

// Client is one gRPC channel to a daemon. It learns the messages from the daemon's reflection service, so there is
// no generated code to keep up to date.
type Client struct {
	channel *grpc.ClientConn
	methods protoreflect.MethodDescriptors
}

// Dial connects to a running daemon, with gRPC's default backoff and no retries. The channel closes with the test.
func Dial(t *testing.T, address string) *Client {
	channel, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, channel.Close()) })

	// A stream that stayed open would hold up a daemon that is stopping.
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	stream, err := reflection.NewServerReflectionClient(channel).ServerReflectionInfo(ctx)
	require.NoError(t, err, "no daemon answers")
	symbol := &reflection.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: string(service)}
	require.NoError(t, stream.Send(&reflection.ServerReflectionRequest{MessageRequest: symbol}))
	reply, err := stream.Recv()
	require.NoError(t, err)

	files := reply.GetFileDescriptorResponse().GetFileDescriptorProto()
	require.Len(t, files, 1)
	var description descriptorpb.FileDescriptorProto
	require.NoError(t, proto.Unmarshal(files[0], &description))
	file, err := protodesc.NewFile(&description, nil)
	require.NoError(t, err)
	return &Client{channel, file.Services().ByName(service.Name()).Methods()}
}

// Prove makes one Prove call, and returns the proof's bytes.
func (c *Client) Prove(ctx context.Context, request Request) ([]byte, error) {
	var reply struct {
		Result struct {
			Status, ErrorMessage string
			Proof                []byte
		}
	}
	if err := c.call(ctx, "Prove", map[string]Request{"submit": request}, &reply); err != nil {
		return nil, err
	}
	if reply.Result.Status != "COMPLETED" {
		return nil, fmt.Errorf("cuzk answered %s: %s", reply.Result.Status, reply.Result.ErrorMessage)
	}
	return reply.Result.Proof, nil
}

// call converts between Go's values and the method's messages by way of their JSON.
func (c *Client) call(ctx context.Context, name protoreflect.Name, request, reply any) error {
	method := c.methods.ByName(name)
	input, output := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	text, err := json.Marshal(request)
	if err != nil {
		return err
	}
	if err := protojson.Unmarshal(text, input); err != nil {
		return err
	}
	path := fmt.Sprintf("/%s/%s", service, name)
	if err := c.channel.Invoke(ctx, path, input, output, grpc.ForceCodec(orderedCodec{})); err != nil {
		return err
	}
	if text, err = protojson.Marshal(output); err != nil {
		return err
	}
	return json.Unmarshal(text, reply)
}

// orderedCodec writes fields by ascending number, as generated code does. A dynamic message's order is otherwise
// random, and the daemon looks for a call's kind and priority at its start.
type orderedCodec struct{}

func (orderedCodec) Name() string { return "proto" }

func (orderedCodec) Marshal(message any) ([]byte, error) {
	return proto.MarshalOptions{Deterministic: true}.Marshal(message.(proto.Message))
}

func (orderedCodec) Unmarshal(data []byte, message any) error {
	return proto.Unmarshal(data, message.(proto.Message))
}
