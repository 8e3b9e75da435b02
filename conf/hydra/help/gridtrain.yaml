app_name: gridtrain
header: "gridtrain trains a whole hyperparameter grid at once."
footer: "gridtrain --hydra-help lists the flags, such as --cfg job and --config-dir."
template: |
  ${hydra.help.header}

  usage: gridtrain [KEY=VALUE[,VALUE...] ...]   train, or carry on in the same out=
         gridtrain show DIR                     print a run's table and verdict
         gridtrain report DIR                   write its report.html again
         gridtrain export DIR FOLDER            write its model, to use without gridtrain

  == Examples ==
  gridtrain lr=1e-3,1e-2 weight_decay=0,0.1 seed=0,1,2
  gridtrain 'lr=logspace(1e-4,1e-1,8)' 'seed=range(3)' out=runs/digits
  gridtrain optimizer=sgd,adamw 'model.hidden=[64],[64,64]' dry_run=true
  gridtrain 'lr=tag(log,interval(1e-4,1e-1))' samples=32
  gridtrain model=my_module.Net model.width=8,16 data=file data.path=train.npz
  gridtrain task=my_module.train lr=1e-3,1e-2 ent_coef=0.0,0.01
  gridtrain sweep=grokking

  == Config groups ==
  Pick one option or several, as in model=mlp,cnn. A model, data set or optimizer of your own goes
  by its import path, and a sweep file by its path.

  $APP_CONFIG_GROUPS
  == Keys ==
  Set any of these with KEY=VALUE. <part>.<argument> sets an argument, as in optimizer.b2=0.98.
  These are keys too: ema, diagnostics, eval_batch_size, eval_batches, schedule.floor, refit,
  callbacks, compare=AXES, replicates=AXES, aggregate=median or iqm, sampler and round.
  docs/keys.md says what each key means.

  $CONFIG
  ${hydra.help.footer}
