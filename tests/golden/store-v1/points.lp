cpu,host=a user=0.0,idle=60i 1718150300000000000
cpu,host=a user=37.1,idle=59i 1718150325000000000
cpu,host=a user=74.2,idle=58i 1718150350000000000
cpu,host=a user=11.3,idle=57i 1718150375000000000
cpu,host=a user=48.4,idle=56i 1718150400000000000
cpu,host=a user=85.5,idle=55i 1718150425000000000
cpu,host=a user=22.6,idle=54i 1718150450000000000
cpu,host=a user=59.0,idle=53i 1718150475000000000
cpu,host=a user=96.1,idle=52i 1718150500000000000
cpu,host=a user=33.2,idle=51i 1718150525000000000
cpu,host=a user=70.3,idle=50i 1718150550000000000
cpu,host=a user=7.4,idle=49i 1718150575000000000
cpu,host=b,region=eu user=0.5 1718150400000000000
cpu,host=b,region=eu user=1.5 1718154000000000000
cpu,host=b,region=eu user=2.5 1718157600000000000
door open=true,by="潮 \"x\"",n=18446744073709551615u 1718150400000000250
odd\ name,path=C:/{a}\,b,long=xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx value=-0.0 1718150400000000000

cpu,host=a user=99.5 1718150400000000000
cpu,host=a steal=1i 1718150425000000000
cpu,host=c user=7.25 1718236800000000000
