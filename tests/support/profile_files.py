"""Small files in each profiler's layout, with made-up figures, and what they add up to."""

import json

DRP_TABLE = """\
Name                                 Duration (us)  Percent                      Argument Shapes  Device  Count
tvmgen_default_mera_drp_main_0           12,000.50    74.54  float32[1, 3, 8, 8], float16[1, 10]    cpu0      1
tvmgen_default_mera_drp_main_7            2,999.50    18.63       float32[1, 10], float16[1, 10]    cpu0      1
tvmgen_default_fused_nn_softmax             750.00     4.66       float32[1, 10], float32[1, 10]    cpu0      1
reshape_nop                                 250.00     1.55                                         cpu0      2
----------
Sum                                      16,000.00    99.38                                                   5
Total                                    16,100.00                                                  cpu0      1
"""  # noqa: E501

TVM_CSV = """\
Device,Name,Count,Duration (us),Percent,Hash
"cuda1","tvmgen_default_fused_nn_dense_3",1,1500,75,"1234567890123456"
"cpu0","tvmgen_default_ethos_u_main_0",1,500,25,
"""

TVM_JSON = json.dumps(
    {
        "calls": [{"Name": {"string": "vm_mod_fused_add"}, "Duration (us)": {"microseconds": 40}}],
        "device_metrics": {"cpu0": {"Duration (us)": {"microseconds": 50}}},
    }
)

TVM_DEBUG = """\
Node Name                  Ops                        Time(us)  Time(%)  Shape   Inputs  Outputs
---------                  ---                        --------  -------  -----   ------  -------
tvmgen_default_fused_add   tvmgen_default_fused_add   30.5      61.0     (1, 4)  2       1
tvmgen_default_fused_tanh  tvmgen_default_fused_tanh  19.5      39.0     (1, 4)  1       1
Total_time                 -                          50.0      -        -       -       -
"""

RELAY = """\
[INFO] compiling(model)
def @main(%x: Tensor[(1, 3, 8, 8), float32] /* span=a{b:0:0 */) -> Tensor[(1, 10), float32] {
  %0 = @tvmgen_default_mera_drp_main_0(%x) /* ty=Tensor[(1, 10), float16] */;
  %1 = nn.softmax(%0);
  @tvmgen_default_mera_drp_main_7(%1)
}

def @tvmgen_default_mera_drp_main_0(%i: Tensor[(1, 3, 8, 8), float32], Compiler="mera_drp") -> Tensor[(1, 10), float16] {
  %3 = fn (%v: Tensor[(1, 3, 8, 8), float32], Composite="drp.conv(") {
    %2 = nn.conv2d(%v, meta[relay.Constant][0], padding=[0, 0]);
    nn.relu(%2)
  };
  %4 = %3(%i);
  nn.relu(%4)
}

def @tvmgen_default_mera_drp_main_7(%j: Tensor[(1, 10), float32], Compiler="mera_drp") -> Tensor[(1, 10), float16] {
  add(%j, 1f)
}
saving(deploy.so)
"""  # noqa: E501

NVPROF_SUMMARY = """\
==7== NVPROF is profiling process 7, command: ./app
epoch 1 done==7== Profiling application: ./app
==7== Profiling result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:   75.00%  1.50000s        10  150.00ms  149.00ms  151.00ms  void conv<float, int=3>(float*)
                   25.00%  500.00ms         2  250.00ms     900ns  499.99ms  [CUDA memcpy HtoD]
      API calls:  100.00%  3.00000s         2  1.50000s  1.00000s  2.00000s  cudaMalloc

==7== NVTX result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:  100.00%  1.50000s        10  150.00ms  149.00ms  151.00ms  void conv<float, int=3>(float*)
"""  # noqa: E501

NVPROF_OLD = """\
==7== Profiling result:
Time(%)      Time     Calls       Avg       Min       Max  Name
100.00%  250.00us         2  125.00us  124.00us  126.00us  scale(float*)

==7== API calls:
Time(%)      Time     Calls       Avg       Min       Max  Name
100.00%  90.000ms         1  90.000ms  90.000ms  90.000ms  cudaMalloc
"""

NVPROF_ONE_UNIT = """\
==7== Profiling result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
                        %        ms                  ms        ms        ms
 GPU activities:    99.60  1.000000         2  0.500000  0.400000  0.600000  scale(float*)
                     0.40  4.00e-03         1  4.00e-03  4.00e-03  4.00e-03  [CUDA memset]
      API calls:   100.00  90.00000         1  90.00000  90.00000  90.00000  cudaMalloc
"""

NVPROF_TRACE = """\
==7== Profiling result:
   Start  Duration    Grid Size   Block Size   Regs*      Size           Device   Context    Stream  Name
347.74ms  100.00us            -            -       -  256.00KB  Tesla K80 (0)         1         7  [CUDA memcpy HtoD]
347.92ms  1.0000ms    (128 1 1)    (256 1 1)      10         -  Tesla K80 (0)         1         7  sum(int*, int*) [114]
349.00ms         -            -            -       -         -              -         -         -  [Unified Memory CPU page faults]
349.94ms  2.0000ms      (1 1 1)    (256 1 1)      10         -  Tesla K80 (0)         1         7  sum(int*, int*) [115]

Regs: Number of registers used per CUDA thread.
"""  # noqa: E501

NVPROF_TRACE_CSV = """\
======== Profiling result:
"Start","Duration","Grid X","Size","Device","Context","Stream","Name","Correlation_ID"
s,us,,KB,,,,,
0.1,4000.0,,,,,,"cudaMalloc",1
0.2,100.0,,1.0,"Tesla K80 (0)","1","7","[CUDA memset]",2
0.3,900.0,8,,"Tesla K80 (1)","2","7","sum(int*, int*)",3
"""

NVPROF_CSV = """\
"Name","Type","Calls","Time","Time(%)"
,,,s,%
"sum(int*, int*)","GPU activities",4,0.002,100.0
"cudaMalloc","API calls",1,0.5,100.0
"""

NVPROF_METRICS = """\
==7== Event result:
Invocations          Event Name         Min         Max         Avg       Total
Device "Tesla K80 (0)"
    Kernel: sum(int*, int*)
          4      warps_launched          70          74          72         288

==7== Metric result:
Invocations         Metric Name            Metric Description         Min         Max         Avg
Device "Tesla K80 (0)"
    Kernel: sum(int*, int*)
          4       sm_efficiency       Multiprocessor Activity      10.00%      30.00%      22.50%
          4      l2_utilization          L2 Cache Utilization    Idle (0)    Max (10)     Mid (4)
          4      gld_throughput        Global Load Throughput  0.00000B/s  3.0000MB/s  2.0000KB/s
          4         inst_issued           Instructions Issued  <OVERFLOW>  <OVERFLOW>  <OVERFLOW>
"""

NVPROF_METRICS_CSV = """\
"Device","Kernel","Invocations","Metric Name","Metric Description","Min","Max","Avg"
"K80 (0)","sum(int*, int*)",4,"gld_transactions","Global Load Transactions",1024,4096,2048.5
"K80 (0)","sum(int*, int*)",4,"ipc","Executed IPC",0.5,1.5,1.25
"""

EXPORT_CSV = """\
Percent,Duration (us),Name,Count,Device,Order,Nodes,Source,Per,inferdyno format,counter:bytes
75.0,1500.0,a || b,1,cpu0,1,"[""a"", ""b""]",onnxruntime,inference,1,4096.5
25.0,500.0,Total,1,cpu0,2,,onnxruntime,inference,1,
"""

NCU_RAW = """\
==PROF== Connected to process 7 (/app)
loss, 0.5
"ID","Kernel Name","Device","device__attribute_display_name","gpu__time_duration.sum","dram__bytes.sum"
"","","","","usecond","Kbyte"
"0","sum(int *, int)","0","A10","1,000.5","2"
"1","sum(int *, int)","0","A10","499.5","n/a"
"""  # noqa: E501

NCU_DETAILS = """\
"ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value","Rule Name","Rule Type"
"0","sum","Speed Of Light","Duration","us","500,00",
"0","sum","Speed Of Light","Memory Throughput","%","40,00",
"0","sum","Memory","Memory Throughput","Gbyte/s","1,50",
"0","sum","Speed Of Light","","","","Bottleneck","OPT"
"1","sum","Speed Of Light","Duration","ms","1,25",
"1","sum","Speed Of Light","Memory Throughput","%","60,00",
"1","sum","Memory","Memory Throughput","Mbyte/s","500,00",
"""

NCU_SUMMARY = """\
"Kernel Name","Invocations","Metric Name","Metric Unit","Minimum","Maximum","Average"
"sum","100","gpu__time_duration.sum","nsecond","1,000.00","3,000.00","2,000.00"
"""

NCU_TEXT = """\
[7] app@127.0.0.1
  sum(int *, int) (64, 1, 1)x(16, 1, 1), Context 1, Stream 7, Device 0, CC 8.6
    Section: GPU Speed Of Light Throughput
    -------------- ----------- ------------
    Metric Name    Metric Unit Metric Value
    -------------- ----------- ------------
    Duration                us        30.00
    Waves Per SM                       1.50
    -------------- ----------- ------------

    OPT   This kernel is too small to fill the device.

  sum(int *, int) (64, 1, 1)x(16, 1, 1), Device 0, CC 8.6, Invocations 2
  Metric Name            Metric Unit Minimum Maximum Average
  ---------------------- ----------- ------- ------- -------
  gpu__time_duration.sum us          9.00    11.00   10.00
"""

TRT_PROFILE = """\
[
  { "count" : 4 }
, { "name" : "w + conv + PWN(PWN(sig), mul)", "timeMs" : 6, "averageMs" : 1.5, "percentage" : -nan }
, { "name" : "Reformatting CopyNode for Input Tensor 0 to {ForeignNode[a...b]}", "timeMs" : 1 }
, { "name" : "{ForeignNode[a...b]}", "timeMs" : 1, "averageMs" : 0.25 }
]
"""

TRT_TIMING = json.dumps([{"inMs": 0.5, "computeMs": n, "latencyMs": n + 1} for n in range(1, 8)])

TRT_LOG = """\
&&&& RUNNING TensorRT.trtexec [TensorRT v8601] # trtexec --dumpProfile
[01/02/2024-03:04:05] [I] Selected Device: Orin
[01/02/2024-03:04:05] [I] H2D Latency: min = 0.1 ms, max = 0.3 ms, mean = 0.2 ms
[01/02/2024-03:04:05] [I] Latency: min = 1 ms, max = 4 ms, mean = 2.5 ms, median = 2 ms, percentile(99%) = 3.9 ms
[01/02/2024-03:04:05] [I] === Profile (1000 iterations ) ===
[01/02/2024-03:04:05] [I]    Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer
[01/02/2024-03:04:05] [I]     1500.04       1.5000       1.5000      75.0   conv 1 + relu
[01/02/2024-03:04:05] [I]      499.96       0.5000       0.5000      25.0   pool
[01/02/2024-03:04:05] [I]     2000.00       2.0000       2.0000     100.0   Total
&&&& PASSED TensorRT.trtexec [TensorRT v8601] # trtexec --dumpProfile
"""  # noqa: E501

TRT_OLD_LOG = """\
[I] === Profile (1000 iterations ) ===
[I]              Layer   Time (ms)   Avg. Time (ms)   Time %
[I]        data to nvm       54.00             0.05     10.0
[I]  {conv 1,pool,fc2}      486.00             0.49     90.0
[I]              Total      540.00             0.54    100.0
"""

OPENVINO_CSV = """\
layerName;execStatus;layerType;execType;realTime (ms);cpuTime (ms);
conv;EXECUTED;Convolution;brgconv_avx512_bf16;1,000;1,000;
relu;NOT_RUN;Relu;undef;0,000;0,000;
to_plain;EXECUTED;Reorder;jit_uni_f32;0,500;0,500;
Total;;;;1,500;1,500;

layerName;execStatus;layerType;execType;realTime (ms);cpuTime (ms);
conv;EXECUTED;Convolution;brgconv_avx512_bf16;3,000;3,000;
relu;NOT_RUN;Relu;undef;0,000;0,000;
to_plain;EXECUTED;Reorder;jit_uni_f32;0,500;0,500;
Total;;;;3,500;3,500;
"""

OPENVINO_OLD_LOG = """\
conv1     EXECUTED       layerType: Convolution  realTime: 700   cpu: 20   execType: convolution_gpu_bfyx_f16
relu1     OPTIMIZED_OUT  layerType: ReLU         realTime: 0     cpu: 0    execType: undef
Total time: 700     microseconds
"""  # noqa: E501

TFLITE_LOG = """\
INFO: STARTING!
INFO: count=9 first=9000 curr=2900 min=2800 max=9000 avg=3500 std=900
INFO: count=50 first=2900 curr=2950 min=2850 max=3300 avg=3100 std=50
INFO: Inference timings in us: Init: 3, First inference: 9000, Warmup (avg): 3500, Inference (avg): 3100
INFO: Profiling Info for Benchmark Initialization:
============================== Run Order ==============================
   [node type]  [first]  [avg ms]  [%]  [cdf%]  [mem KB]  [times called]  [Name]
   AllocateTensors  5.0  5.0  100.000%  100.000%  0.000  1  AllocateTensors/0

INFO: Operator-wise Profiling Info for Regular Benchmark Runs:
Primary graph (name: main) profile:
============================== Run Order ==============================
   [node type]  [first]  [avg ms]  [%]  [cdf%]  [mem KB]  [times called]  [Name]
   Convolution (NHWC, QC8) IGEMM  0.4  0.500  66.667%  66.667%  0.000  4  Delegate/Convolution (NHWC, QC8) IGEMM:0
   WHILE  1.1  1.000  33.333%  100.000%  0.000  1  [a;b, c]:7

Subgraph (index: 1, name: body) profile:
============================== Run Order ==============================
   [node type]  [first]  [avg ms]  [%]  [cdf%]  [mem KB]  [times called]  [Name]
   ADD  0.1  0.100  100.000%  100.000%  0.000  9  [sum]:0
"""  # noqa: E501

TFLITE_CSV = """\
Operator-wise Profiling Info for Regular Benchmark Runs:
============================== Run Order ==============================
node type, first, avg_ms, %, cdf%, mem KB, times called, name
Add (ND, F32), 0.16, 0.25, 20%, 20%, 0, 1, Delegate/Add (ND\t F32):0
TfLiteGpuDelegateV2, 1.1, 1, 80%, 100%, 0, 1, [x\t y]:3
"""


def node_event(name, op, start, length, provider="CPU", thread=1):
    details = {"op_name": op, "provider": f"{provider}ExecutionProvider"}
    timing = {"ph": "X", "tid": thread, "ts": start, "dur": length}
    return {"cat": "Node", "name": f"{name}_kernel_time", **timing, "args": details}


def run_event(start, length):
    return {"cat": "Session", "name": "model_run", "ph": "X", "tid": 1, "ts": start, "dur": length}


ORT_TRACE = json.dumps(
    [
        node_event("first", "Conv", 10, 300, "CUDA"),
        node_event("copy", "MemcpyToHost", 310, 50, "CUDA"),
        node_event("inner", "Add", 370, 40),
        node_event("inner", "Add", 420, 40),
        node_event("loop", "Loop", 360, 150),
        run_event(0, 600),
    ]
)

SAMPLES = {
    "drp table": (DRP_TABLE, 16),
    "tvm csv": (TVM_CSV, 2),
    "tvm json": (TVM_JSON, 0.04),
    "tvm debug table": (TVM_DEBUG, 0.05),
    "relay": (RELAY, None),
    "nvprof summary": (NVPROF_SUMMARY, 2000),
    "nvprof old summary": (NVPROF_OLD, 0.25),
    "nvprof in one unit": (NVPROF_ONE_UNIT, 1.004),
    "nvprof trace": (NVPROF_TRACE, 3.1),
    "nvprof trace csv": (NVPROF_TRACE_CSV, 1),
    "nvprof csv": (NVPROF_CSV, 2),
    "nvprof metrics": (NVPROF_METRICS, None),
    "nvprof metrics csv": (NVPROF_METRICS_CSV, None),
    "exported csv": (EXPORT_CSV, 2),
    "ncu raw": (NCU_RAW, 1.5),
    "ncu details": (NCU_DETAILS, 1.75),
    "ncu summary": (NCU_SUMMARY, 0.2),
    "ncu text": (NCU_TEXT, 0.05),
    "trtexec profile": (TRT_PROFILE, 2),
    "trtexec timing": (TRT_TIMING, None),
    "trtexec log": (TRT_LOG, 2),
    "trtexec old log": (TRT_OLD_LOG, 0.54),
    "openvino csv": (OPENVINO_CSV, 2.5),
    "openvino old log": (OPENVINO_OLD_LOG, 0.7),
    "tflite log": (TFLITE_LOG, 3),
    "tflite csv": (TFLITE_CSV, 1.25),
    "onnxruntime trace": (ORT_TRACE, 0.5),
}
"""Each one's text, and its total in milliseconds."""
